package tiered

import "time"

// unknownLife stands for the life of values whose TTL a function chooses.
const unknownLife = 30 * 24 * time.Hour

// listCaches names the caches that a restore of Redis must clear.
func (c *Client) listCaches() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, cache := range c.caches {
		c.service.writes.Watch.AddCache(name, cache.(interface{ longestLife() time.Duration }).longestLife())
	}
}

// longestLife is how long a value may stay in Redis.
func (c *Cache[K, V]) longestLife() time.Duration {
	o := c.parts.opts
	life := max(time.Duration(float64(o.TTL)*(1+max(o.Jitter, 0))), o.NotFoundTTL)
	if o.TTLFor != nil {
		life = max(life, unknownLife)
	}
	return life + max(o.StaleWhileRevalidate, o.StaleIfError)
}

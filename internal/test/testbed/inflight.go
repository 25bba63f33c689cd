package testbed

import "sync/atomic"

// BreakInFlight catches the next command that match chooses on its way to a server, and breaks the client's end of
// every connection but its subscriptions. The client sees an error, and may connect again. That command, and whatever
// was sent behind it, reaches the server at Release, as bytes do that were already in the network.
func (p *Proxy) BreakInFlight(match func(Command) bool) Hold {
	var broken atomic.Bool
	return p.hold(func(dir direction, f frame) bool {
		if dir != toServer || !match(f.command) || broken.Swap(true) {
			return false
		}
		p.hangUpOnClients()
		return true
	})
}

func (p *Proxy) hangUpOnClients() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		if !l.subscribed.Load() {
			l.client.Close()
		}
	}
}

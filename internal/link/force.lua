-- force is SET, also on a Redis that is out of memory, which lets a script go on writing once it has run DEL. DEL is
-- not the first choice: in a Cluster slot that is moving, a script may not touch a key that is gone. After that any
-- SET passes the limit, so what must not pass it looks at forced.
local forced = false
local function force(key, raw, ttl)
  if redis.pcall('SET', key, raw, 'PX', ttl).err then
    redis.call('DEL', key)
    redis.call('SET', key, raw, 'PX', ttl)
    forced = true
  end
end

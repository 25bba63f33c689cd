-- force is SET, also on a Redis that is out of memory, which lets a script go on writing once it has run DEL. DEL is
-- not the first choice: in a Cluster slot that is moving, a script may not touch a key that is gone.
local function force(key, raw, ttl)
  if redis.pcall('SET', key, raw, 'PX', ttl).err then
    redis.call('DEL', key)
    redis.call('SET', key, raw, 'PX', ttl)
  end
end

local time = redis.call('TIME')
local micros = time[1] .. string.format('%06d', tonumber(time[2]))

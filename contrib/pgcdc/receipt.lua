-- Returns a shard's receipt, and replaces it with ARGV[1], if there is one. Unless ARGV[2] is empty, a receipt never moves
-- back, and one that is behind the position in ARGV[2] stays, as evidence.
local function position(receipt) return string.match(receipt, '^nc1|(%d+)|') end

local found = redis.pcall('GET', KEYS[1])
if type(found) ~= 'string' then
  found = ''
end
if ARGV[1] == '' then
  return found
end
local at = position(found)
if at and ARGV[2] ~= '' and (at < ARGV[2] or at > position(ARGV[1])) then
  return found
end
-- A Redis that is out of memory lets a script write once it has run DEL.
if redis.pcall('SET', KEYS[1], ARGV[1], 'PX', ARGV[3]).err then
  redis.call('DEL', KEYS[1])
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[3])
end
return found

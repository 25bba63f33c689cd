-- The position, as message.go parses it. This file comes before each script.
local key, life, fresh = KEYS[1], ARGV[1], ARGV[2] .. micros

local epoch, seq, id
local raw = redis.pcall('GET', key)
if type(raw) == 'string' and #raw <= 128 then
  epoch, seq, id = string.match(raw, '^nc1|(%w+)|(%d+)|(%w+)$')
end
local found = epoch ~= nil and #seq <= 15
if not found then
  epoch, seq, id = fresh, '0', fresh
end

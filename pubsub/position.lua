-- The position, as message.go parses it. This file comes before each script.
local key, life, fresh = KEYS[1], ARGV[1], ARGV[2] .. micros

-- The bus's other keys share its hash slot. While that slot is moving they may be on another server. MGET then fails, and
-- they are left alone.
local tag = ':{' .. key .. '}'
local heldKey, strictKey = key .. ':held' .. tag, key .. ':strict' .. tag
local values = redis.pcall('MGET', key, heldKey, strictKey)
local together = not values.err
if not together then
  values = {redis.pcall('GET', key)}
end

local epoch, seq, id
local raw = values[1]
if type(raw) == 'string' and #raw <= 128 then
  epoch, seq, id = string.match(raw, '^nc1|(%w+)|(%d+)|(%w+)$')
end
local found = epoch ~= nil and #seq <= 15
if not found then
  epoch, seq, id = fresh, '0', fresh
end


-- The position, as message.go parses it. This file comes before each script.
local time = redis.call('TIME')
local micros = time[1] .. string.format('%06d', tonumber(time[2]))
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

local function store()
  local position = table.concat({'nc1', epoch, seq, id}, '|')
  redis.call('DEL', key) -- lets SET through when Redis is out of memory
  redis.call('SET', key, position, 'PX', life)
  return position
end

-- Adds names, each with a ":" after it, to the list of a service's caches, and returns the list. A list that has grown
-- too long begins again: those who still use a name put it back.
local LONGEST = 262144

local replies = {}
for i, key in ipairs(KEYS) do
  local raw = redis.pcall('GET', key)
  if type(raw) ~= 'string' or #raw > LONGEST or string.sub(raw, 1, 5) ~= 'nc1|:' then
    raw = 'nc1|:'
  end
  for name in string.gmatch(ARGV[2 * i - 1], '[^:]+:') do
    if not string.find(raw, ':' .. name, 1, true) then
      raw = raw .. name
    end
  end
  force(key, raw, string.format('%d', math.max(redis.call('PTTL', key), tonumber(ARGV[2 * i]))))
  replies[i] = raw
end
replies[#KEYS + 1] = micros
return replies

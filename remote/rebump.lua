-- Bumps each token, as token.lua does, unless it was made at a given time or later. Its id ends in that time.
local replies = {}
for i, key in ipairs(KEYS) do
  local random, life, since = unpack(ARGV, 3 * i - 2, 3 * i)
  local token, ttl = redis.pcall('GET', key), redis.call('PTTL', key)
  local id = type(token) == 'string' and #token <= 128 and string.match(token, '^nc1|(%w+)|%d*$') or ''
  local made = string.match(string.sub(id, -#micros), '^%d+$')
  if not made or tonumber(made) < tonumber(since) then
    token = 'nc1|' .. random .. micros .. '|' .. string.sub(micros, 1, -4)
    force(key, token, string.format('%d', math.max(ttl, tonumber(life))))
  end
  replies[i] = token
end
replies[#KEYS + 1] = micros
return replies

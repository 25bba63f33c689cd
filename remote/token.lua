-- For each namespace: its token, or "" if it has none. mode is "extend" to keep it for life, "ensure" to make it too
-- if need be, and "bump" to replace it.
--
-- A bump leaves alone a token that it has made itself, and one made at the time since or later, which it returns after
-- an "L". One that it makes where there was none comes after an "N".
-- A token's id is its maker's random text, then "I" and its intents if it has any, and then the microsecond that it was
-- made. So a bump that changes the intents has to replace the token. Those changes follow since. intents.lua comes first.
local replies, extended = {}, {}
for i, key in ipairs(KEYS) do
  local mode, random, life, since = unpack(ARGV, 4 * i - 3, 4 * i)
  local token, ttl = redis.pcall('GET', key), redis.call('PTTL', key)
  local id = type(token) == 'string' and #token <= 128 and string.match(token, '^nc1|(%w+)|%d*$')
  if mode == 'bump' then
    local made = id and tonumber(string.match(string.sub(id, -#micros), '^%d+$') or '0')
    local maker, old = string.match(string.sub(id or '', 1, -#micros - 1), '^([^I]*)I?(.*)$')
    local time, changes = string.match(since, '^(%-?%d*)(.*)$')
    local intents, _, _, differs, cleared = editIntents(old, changes, 4)
    local stands = maker == random or made and made >= tonumber(time) and made <= tonumber(micros)
    stands = stands and not differs -- rule: intents-replace-token
    if stands then
      token = 'L' .. token
    else
      if intents .. cleared ~= '' then random = random .. 'I' .. intents .. cleared end -- rule: bump-keeps-intents
      token = 'nc1|' .. random .. micros .. '|' .. string.sub(micros, 1, -4)
      force(key, token, string.format('%d', math.max(ttl, tonumber(life)))) -- rule: bump-replaces-token
      token = id and token or 'N' .. token
    end
  elseif id then
    if ttl < tonumber(life) then
      extended[#extended + 1] = {key, string.format('%d', tonumber(life) + 60000)}
    end
  elseif mode == 'ensure' and not forced then
    token = 'nc1|' .. random .. micros .. '|'
    local reply = redis.pcall('SET', key, token, 'PX', string.format('%d', tonumber(life) + 60000))
    if type(reply) == 'table' and reply.err then
      token = ''
    end
  else
    token = ''
  end
  replies[i] = token
end
-- These come last: after any write, a Redis that is out of memory would let the script make tokens.
for _, token in ipairs(extended) do
  if redis.call('PTTL', token[1]) < tonumber(token[2]) then
    redis.call('PEXPIRE', token[1], token[2])
  end
end
replies[#KEYS + 1] = micros
return replies

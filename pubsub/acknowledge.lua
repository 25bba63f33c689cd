-- Notes in a holder's slot the stamp of the last message that it has heard, or that it has given up its lease for good.
local RESIGNED = 9e15
local replies = {}
for i, key in ipairs(KEYS) do
  local holder, offset, stamp = ARGV[3 * i - 2], tonumber(ARGV[3 * i - 1]), tonumber(ARGV[3 * i])
  local slot = redis.call('GETRANGE', key, offset, offset + 49)
  local owner, acknowledged = string.match(slot, '^(%w+)|%d+|(%d+)$')
  -- A stamp that is ahead of the registry's own is from one that Redis has lost.
  local known = owner and (stamp == RESIGNED or stamp <= (tonumber(redis.call('GETRANGE', key, 4, 19)) or 0))
  known = known and owner == holder -- rule: acknowledgement-names-its-holder
  if known and stamp > tonumber(acknowledged) then
    redis.call('PEXPIRE', key, '600000') -- after this write, a Redis that is out of memory allows SETRANGE
    redis.call('SETRANGE', key, offset + 34, string.format('%016d', stamp))
  end
  replies[i] = ''
end
return replies

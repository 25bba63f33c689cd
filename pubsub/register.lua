-- Registers an instance's lease, or renews it, and lists its strict caches. It answers with the position that the instance
-- must hear before it uses the lease, and what holder.go needs to acknowledge messages and to renew.
local SLOT, LISTED = 100, 45e6
local holder, name, caches = ARGV[5], ARGV[6], ARGV[7]
local lease, offset, lastAt = tonumber(ARGV[8]), tonumber(ARGV[9]), tonumber(ARGV[10])

local head = openRegistry()
if not head then
  return redis.error_reply('ERR the registry of leases is out of reach, as it is while the hash slot of the bus moves')
end

local function endOf(slot)
  return tonumber(string.sub(slot, 18, 33)) or 0
end

-- claim finds the holder's slot, or the first that is free, and cuts off free ones at the end. A slot is kept for a lease
-- beyond its end, so that writers see what became of it.
local function claim()
  local text, free, used = redis.call('GET', registryKey), nil, HEAD
  for at = HEAD, #text - SLOT, SLOT do
    local slot = string.sub(text, at + 1, at + SLOT)
    if string.sub(slot, 1, 16) == holder then
      return at, slot
    elseif endOf(slot) + LONGEST_LEASE > now then
      used = at + SLOT
    else
      free = free or at
    end
  end
  if used < #text then
    force(registryKey, string.sub(text, 1, used), life)
  end
  return free or used, ''
end

local slot = offset > 0 and redis.call('GETRANGE', registryKey, offset, offset + SLOT - 1) or ''
if string.sub(slot, 1, 16) ~= holder then
  offset, slot = claim()
end
-- If Redis has lost this instance's last renewal, as in a failover, it may have lost those of others.
if endOf(slot) < lastAt + lease and now < lastAt + lease + LONGEST_LEASE and head.doubt < lastAt + LONGEST_LEASE then
  head.doubt = now + LONGEST_LEASE -- rule: lost-renewal-is-in-doubt
end
local acknowledged = tonumber(string.sub(slot, 35, 50)) or 0
local ends = math.max(endOf(slot), now + lease)
redis.call('SETRANGE', registryKey, offset, string.format('%s|%016d|%016d|%s\n', holder, ends, acknowledged, name))

-- Each entry of the list is a cache's four hex digits, and when it expires. Most renewals find nothing to change.
local list, untils, changed = listed, {}, false
if not list and (flagged or head.latest > now) then
  list = anyCache()
end
for cache, expires in string.gmatch(list or '', '(....)(%d+),') do
  untils[cache] = tonumber(expires)
end
for cache in string.gmatch(caches, '....') do
  if (untils[cache] or 0) < now + LISTED * 2 / 3 then
    untils[cache], changed = now + LISTED, true -- rule: strict-caches-are-listed
  end
end
if changed then
  local entries = {}
  for cache, expires in pairs(untils) do
    if expires > now then
      entries[#entries + 1] = cache .. digits(expires) .. ','
    end
  end
  force(strictKey, table.concat(entries), digits(LISTED / 1000))
end
head.latest = math.max(head.latest, ends)
saveHead(head)

if not flagged then
  epoch = epoch .. 'S'
end
if overdue or not flagged then
  send('', '')
end
return {position() .. '\n' .. micros .. ' ' .. digits(offset) .. ' ' .. digits(head.stamp) .. ' ' .. digits(acknowledged), micros}

-- Leaves a tombstone on each key: it drops the values and the lease, notes the time, and raises the floor. It must work
-- in one round trip on any record, so it is the only script that reads and spells the prefix, as record.go does.
--
-- For each key it returns a letter and a time in microseconds, which write.go explains. Redis's CPU limits the rate of
-- writes, and even making functions shows there, so it makes only one.
local PREFIX = '^nc%d+|([%d.]*)|(%d*)|(%d*)|(%d*)|(%d*)|(%w*)|%d*|%d*;()'

-- A rank is a version and ".0", or ".5" for just above it. A double cannot hold one, so ranks compare as text. So do
-- times, since converting numbers is slow.
local function below(a, b)
  return #a < #b or (#a == #b and a < b)
end

local now = string.sub(micros, 1, -4)
local replies = {}
for i = 1, #KEYS do
  local key, rank, fence, hold, since, flags = KEYS[i], unpack(ARGV, 5 * i - 4, 5 * i)
  local unversioned = string.find(flags, 'u', 1, true)
  local head = redis.pcall('GETRANGE', key, '0', '256')
  local floor, floorUntil, wroteAt, unversionedAt, holdUntil, nonce, valuesAt
  if type(head) == 'string' then
    floor, floorUntil, wroteAt, unversionedAt, holdUntil, nonce, valuesAt = string.match(head, PREFIX)
  end

  local outcome, skip = 'N', false
  if not floor or valuesAt > 257 then
    floor, floorUntil, wroteAt, unversionedAt, holdUntil = '', '', '', '', ''
  else
    outcome = 'A'
    if floor ~= '' and (not string.find(floor, '^%d+%.[05]$') or below('9223372036854775807.5', floor)) then
      floor = ''
    end
    -- These two look at a floor that has run out too: it still tells what the last write did.
    local last = string.match(nonce, '^[SD]%w-T(%d+)$') or wroteAt .. '000'
    local later = #last > 3 and not below(last, since) and not below(micros, last)
    local asMuch = not below(floor, rank) and (not unversioned or wroteAt ~= '' and unversionedAt == wroteAt)
    if later and not asMuch then
      -- No floor applies to a value that was Set with no version, so that Set does as much as any write.
      -- A generation may come before that value, and then runs into its schema.
      asMuch = string.sub(nonce, 1, 1) == 'S' and string.find(string.gsub(string.sub(head, valuesAt), '^002,[^:]*:', ''), '^%w+,v,,')
    end
    local matters = valuesAt <= #head or string.find(flags, 'r', 1, true)
    if later and asMuch and matters then
      skip = 'L' .. last -- rule: later-write-stands
    elseif string.find(flags, 'y', 1, true) and below(rank, floor) then
      skip = 'Y' -- rule: higher-version-stands
    end
    if #floorUntil > 13 or not below(now, floorUntil) or floor == '' then
      floor, floorUntil = '', ''
    end
    if #holdUntil > 13 or not below(now, holdUntil) then
      unversionedAt, holdUntil = '', ''
    end
  end

  if skip then
    replies[i] = skip
  else
    local holdEnds = string.format('%d', now + hold)
    if rank ~= '' and not below(rank, floor) then
      local fenceEnds = fence == hold and holdEnds or string.format('%d', now + fence)
      floor = rank -- rule: write-raises-floor
      floorUntil = below(floorUntil, fenceEnds) and fenceEnds or floorUntil
    end
    holdUntil = below(holdUntil, holdEnds) and holdEnds or holdUntil
    unversionedAt = unversioned and now or #unversionedAt <= 13 and unversionedAt or ''
    local ends = below(holdUntil, floorUntil) and floorUntil or holdUntil
    local life = ends == holdEnds and hold ~= '0' and hold or string.format('%d', math.max(ends - now, 1))
    -- With the microsecond as its nonce, no tombstone is the same as an earlier one, which a late swap may have seen.
    local lease = '||'
    lease = 'DT' .. micros .. '||' -- rule: tombstones-differ
    local tombstone = 'nc1|' .. floor .. '|' .. floorUntil .. '|' .. now .. '|' .. unversionedAt .. '|' .. holdUntil .. '|' .. lease .. ';'
    force(key, tombstone, life) -- rule: write-leaves-tombstone
    -- The record shows this write by its millisecond, unless an earlier write may have been in that one too. A Set's
    -- wroteAt is an estimate, which can be ahead.
    replies[i] = outcome .. (below(wroteAt, now) and now .. '000' or micros)
  end
end
replies[#KEYS + 1] = micros
return replies

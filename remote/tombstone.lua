-- Leaves a tombstone on each key: it drops the values and the lease, notes the time, and raises the floor. It must work
-- in one round trip on any record, so it is the only script that reads and spells the prefix, as record.go does.
--
-- For each key it returns a letter and a time in microseconds, which write.go explains. Redis's CPU limits the rate of
-- writes, and even making functions shows there, so it makes only one. intents.lua comes before it only for the writes
-- that change intents.
local PREFIX = '^nc%d+|([%d.]*)|(%d*)|(%d*)|(%d*)|(%d*)|(%w*)|%d*|%d*;()(0?0?1?)'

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
  local floor, floorUntil, wroteAt, unversionedAt, holdUntil, nonce, valuesAt, schema
  if type(head) == 'string' then
    floor, floorUntil, wroteAt, unversionedAt, holdUntil, nonce, valuesAt, schema = string.match(head, PREFIX)
  end

  local notesAt, intents, intentsUntil = valuesAt, '', ''
  if schema == '001' and valuesAt <= 257 then
    head = redis.call('GETRANGE', key, '0', '511')
    local ends, size, at = string.match(string.sub(head, notesAt), '^001,n,,(%d+),,0,(%d+):()')
    if ends and #ends <= 13 and tonumber(size) <= 160 then
      valuesAt = notesAt + at - 1 + tonumber(size)
      if below(now, ends) then
        intents, intentsUntil = string.sub(head, notesAt + at - 1, valuesAt - 1), ends -- rule: write-keeps-intents
      end
    end
  end
  local edits, gained = #flags > 3 and string.find(flags, '[+=]'), false
  if edits then
    intents, intentsUntil, gained = editIntents(intents, flags, 8)
  end
  local note = intents ~= '' and '001,n,,' .. intentsUntil .. ',,0,' .. #intents .. ':' .. intents or ''

  local outcome, skip = 'N', false
  if not floor or notesAt > 257 then
    floor, floorUntil, wroteAt, unversionedAt, holdUntil = '', '', '', '', ''
  else
    outcome = 'A'
    if floor ~= '' and (not string.find(floor, '^%d+%.[05]$') or below('9223372036854775807.5', floor)) then
      floor = ''
    end
    -- These two look at a floor that has run out too: it still tells what the last write did.
    local last = string.match(nonce, '^[SDM]%w-T(%d+)') or wroteAt .. '000'
    local later = #last > 3 and not below(last, since) and not below(micros, last)
    local asMuch = false
    if later then
      local mark = string.sub(nonce, 1, 1)
      local stored, noVersion = mark == 'S' or mark == 'M', mark == 'M' or wroteAt ~= '' and unversionedAt == wroteAt
      asMuch = not below(floor, rank) and (not unversioned or noVersion)
      -- What was stored with no intent in sight is not short-lived. Only a value with no other copy would not have been anyway.
      if gained then asMuch = asMuch and stored and noVersion end -- rule: new-intent-drops-values
      if stored and not asMuch then
        -- No floor applies to a value that was Set with no version, so that Set does as much as any write.
        -- A generation may come before that value, and then runs into its schema.
        asMuch = string.find(string.gsub(string.sub(head, valuesAt), '^002,[^:]*:', ''), '^%w+,v,,')
      end
      -- The repeat of a Modify: "m" if Redis may have lost it, and "l" if it has. Then a later Modify was built without it.
      local loss, modifiedAt = string.match(flags, '([ml])(%d+)')
      if loss and below(last, modifiedAt) then
        local latest = string.match(nonce, 'U(%d+)$') or last
        asMuch = asMuch and (latest == modifiedAt or loss == 'm' and below(modifiedAt, latest)) -- rule: lost-modify-drops-value
      end
    end
    local matters = valuesAt <= #head or string.find(flags, 'r', 1, true)
    if later and asMuch and matters then
      skip = 'L' .. last -- rule: later-write-stands
    elseif string.find(flags, 'y', 1, true) and below(rank, floor) and not gained then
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
    if edits then replaceNote(key, notesAt, valuesAt, note, intentsUntil, gained) end -- rule: skipped-write-edits-intents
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
    if note ~= '' and below(ends, intentsUntil) then ends = intentsUntil end -- rule: record-outlives-intents
    local life = ends == holdEnds and hold ~= '0' and hold or string.format('%d', math.max(ends - now, 1))
    -- With the microsecond as its nonce, no tombstone is the same as an earlier one, which a late swap may have seen.
    local lease = '||'
    lease = 'DT' .. micros .. '||' -- rule: tombstones-differ
    local tombstone = 'nc1|' .. floor .. '|' .. floorUntil .. '|' .. now .. '|' .. unversionedAt .. '|' .. holdUntil .. '|' .. lease .. ';' .. note
    force(key, tombstone, life) -- rule: write-leaves-tombstone
    -- The record shows this write by its millisecond, unless an earlier write may have been in that one too. A Set's
    -- wroteAt is an estimate, which can be ahead.
    replies[i] = outcome .. (below(wroteAt, now) and now .. '000' or micros)
  end
end
replies[#KEYS + 1] = micros
return replies

-- Leaves a tombstone on each key. Redis's CPU limits the rate of writes, and even making functions shows
-- there. So a run of plain invalidations ends in this file, before values.lua and set.lua.

-- covered reports whether a record has the write that was applied at a given time, or a later one that does as much. It
-- looks at times that have run out too, which parse leaves out.
local function covered(raw, rank, unversioned, at)
  local _, _, _, floor, _, wroteAt, unversionedAt = string.find(type(raw) == 'string' and raw or '', PREFIX)
  return wroteAt and (num(wroteAt) == at or num(wroteAt) > at and not below(floor, rank) and (unversioned == '0' or num(unversionedAt) >= at))
end

-- write returns its time, if that tells it from the record's earlier writes. With no spec, bytes is empty or the time
-- of the write that this one repeats.
local none = {}
local function write(set, key, rank, unversioned, fence, hold, spec, bytes)
  local values, floor, floorUntil, wroteAt, unversionedAt, holdUntil = none
  if spec == '' then
    local raw = redis.pcall('GETRANGE', key, '0', '255')
    if bytes ~= '' and covered(raw, rank, unversioned, tonumber(bytes)) then
      return ''
    end
    floor, floorUntil, wroteAt, unversionedAt, holdUntil = prefix(raw)
  else
    values, floor, floorUntil, wroteAt, unversionedAt, holdUntil = set(key, rank, tonumber(fence), spec, bytes)
  end
  if rank ~= '' and not below(rank, floor) then
    floor, floorUntil = rank, math.max(floorUntil, now + fence)
  end
  force(key, spell(floor, floorUntil, now, unversioned == '1' and now or unversionedAt, math.max(holdUntil, now + hold), '||', 0, values))
  return wroteAt < now and text(now) or ''
end

local function writeAll(set)
  for i = 1, #KEYS do
    local at = 6 * i
    replies[i] = write(set, KEYS[i], ARGV[at - 5], ARGV[at - 4], ARGV[at - 3], ARGV[at - 2], ARGV[at - 1], ARGV[at])
  end
  replies[#KEYS + 1] = micros
  return replies
end

local firstSet = 1
while ARGV[6 * firstSet - 1] == '' do
  firstSet = firstSet + 1
end
if firstSet > #KEYS then
  return writeAll()
end

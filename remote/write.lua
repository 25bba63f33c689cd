-- Leaves a tombstone on each key, and with it the value that a Set brings, where that is known to be the newest.

-- Once a script has forced a write, Redis lets it write past maxmemory. Tombstones need that; values must not use it.
-- So ask first, with a write that changes nothing.
local full = false
for i = 1, #KEYS do
  if ARGV[6 * i - 1] ~= '' then
    full = string.find(failed(redis.pcall('SETRANGE', KEYS[i], 0, '')) or '', 'OOM') ~= nil
    break
  end
end

local function set(r, rank, fence, spec, bytes)
  local schema, kind, stamp, life, grace, limit, deadline, guard = string.match(spec, '^(%d+),(%a),(%w+),(%d+),(%d+),(%d+),(%d+),(%d)$')
  local expires, ends = lifetime(tonumber(life), tonumber(grace), tonumber(limit))
  local newer = {}
  for _, value in ipairs(r.values) do
    if rank ~= '' and below(rank, value.rank) and (value.schema ~= schema or value.stamp == stamp) then
      newer[#newer + 1] = value
    end
  end
  r.values = newer
  local outdated = #newer > 0 or (rank ~= '' and below(rank, r.floor))
  local unordered = guard == '1' and now < r.blindAt + fence
  local late = now > tonumber(deadline) -- its caller has given up, and may have written since
  if expires > now and not (outdated or unordered or late or full) then
    put(r, schema, kind, rank, expires, ends, stamp, bytes)
  end
end

-- covered reports whether a record has the write that was applied at a given time, or a later one that does as much. It
-- looks at times that have run out too, which parse leaves out.
local function covered(raw, rank, blind, at)
  local _, _, _, floor, _, wroteAt, blindAt = string.find(type(raw) == 'string' and raw or '', PREFIX)
  return wroteAt and (num(wroteAt) == at or num(wroteAt) > at and not below(floor, rank) and (blind == '0' or num(blindAt) >= at))
end

-- The keys of one run mostly bring the same few lengths of time.
local after = setmetatable({}, {__index = function(known, length)
  known[length] = now + tonumber(length)
  return known[length]
end})
local none = {}

-- write returns its time, if that tells it from the record's earlier writes. With no spec, bytes is empty or the time
-- of the write that this one repeats. Such a write makes no table: Redis's CPU is what limits the rate of writes.
local function write(key, rank, blind, fence, hold, spec, bytes)
  local values, floor, floorUntil, wroteAt, blindAt, holdUntil = none
  if spec == '' then
    local raw = redis.pcall('GETRANGE', key, '0', '255')
    if bytes ~= '' and covered(raw, rank, blind, tonumber(bytes)) then
      return ''
    end
    floor, floorUntil, wroteAt, blindAt, holdUntil = prefix(raw)
  else
    local r = read(key)
    set(r, rank, tonumber(fence), spec, bytes)
    values, floor, floorUntil, wroteAt, blindAt, holdUntil = r.values, r.floor, r.floorUntil, r.wroteAt, r.blindAt, r.holdUntil
  end
  if rank ~= '' and not below(rank, floor) then
    floor, floorUntil = rank, math.max(floorUntil, after[fence])
  end
  force(key, spell(floor, floorUntil, now, blind == '1' and now or blindAt, math.max(holdUntil, after[hold]), '||', 0, values))
  return wroteAt < now and text(now) or ''
end

for i = 1, #KEYS do
  local at = 6 * i
  replies[i] = write(KEYS[i], ARGV[at - 5], ARGV[at - 4], ARGV[at - 3], ARGV[at - 2], ARGV[at - 1], ARGV[at])
end
replies[#KEYS + 1] = micros
return replies

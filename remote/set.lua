-- The rest of write.lua, for a run in which some write brings a value. That is stored where it is known to be the newest.

-- Once a script has forced a write, Redis lets it write past maxmemory. Tombstones need that; values must not use it.
-- So ask first, with a write that changes nothing.
local full = string.find(failed(redis.pcall('SETRANGE', KEYS[firstSet], 0, '')) or '', 'OOM') ~= nil

local function set(key, rank, fence, spec, bytes)
  local r = read(key)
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
  local unordered = guard == '1' and now < r.unversionedAt + fence
  local late = now > tonumber(deadline) -- its caller has given up, and may have written since
  if expires > now and not (outdated or unordered or late or full) then
    put(r, schema, kind, rank, expires, ends, stamp, bytes)
  end
  return r.values, r.floor, r.floorUntil, r.wroteAt, r.unversionedAt, r.holdUntil
end

return writeAll(set)

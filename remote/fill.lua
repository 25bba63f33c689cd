-- For each key: "S" and the expiry if the value is stored, "B" if it is behind, "R" if it is refused, and "-" if there
-- was nothing to store, or no room. kind is "v" for a value, "n" for not-found, "e" for a load that failed.
local function fill(key, nonce, schema, kind, rank, stamp, life, grace, limit, bytes)
  local r = read(key)
  local old = take(r, schema)
  if old and old.stamp ~= stamp and kind ~= 'e' then
    old = nil
  end
  local fenced = rank ~= '' and r.floor ~= ''
  local expires, ends = lifetime(life, grace, limit)

  local verdict = '-'
  if kind == 'v' and ((fenced and below(rank, r.floor)) or (old and rank ~= '' and below(rank, old.rank))) then
    verdict = 'B'
  elseif kind == 'n' and ((fenced and string.sub(r.floor, -1) ~= '5') or (old and old.kind == 'v' and old.expires > now)) then
    verdict = 'R' -- the row may just have been made
  end
  if r.nonce ~= nonce then
    return (verdict == 'B' or kind == 'e') and verdict or 'R'
  end

  local others, leaseUntil = r.values, r.leaseUntil
  if verdict == '-' and kind ~= 'e' and expires > now and not forced then
    put(r, schema, kind, kind == 'v' and rank or (fenced and r.floor or ''), expires, ends, stamp, bytes)
    r.nonce, r.leaseUntil, r.retryAt = '', 0, 0
    local raw, ttl = render(r)
    if not failed(redis.pcall('SET', key, raw, 'PX', ttl)) then
      return 'S' .. text(expires)
    end
  end

  -- Nothing is stored: free the lease. The origin's answer ends an expired value, but its failure does not.
  r.values, r.nonce, r.leaseUntil = others, nonce, 0
  if old and (kind == 'e' or verdict == 'B' or old.expires > now) then
    table.insert(r.values, 1, old)
  end
  r.retryAt = kind == 'e' and life > 0 and now + life or 0
  local raw, ttl = render(r)
  force(key, raw, text(math.max(tonumber(ttl), leaseUntil - now)))
  return verdict
end

for i, key in ipairs(KEYS) do
  local nonce, schema, kind, rank, stamp, life, grace, limit, bytes = unpack(ARGV, 9 * i - 8, 9 * i)
  replies[i] = fill(key, nonce, schema, kind, rank, stamp, tonumber(life), tonumber(grace), tonumber(limit), bytes)
end
replies[#KEYS + 1] = micros
return replies

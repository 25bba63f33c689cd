-- For each key: "G" and the record if the caller now holds its lease, else "-" and the record.
for i, key in ipairs(KEYS) do
  local schema, rejected, mode, random, life = unpack(ARGV, 5 * i - 4, 5 * i)
  local raw = redis.pcall('GET', key)
  local r = parse(raw)
  local value = take(r, schema)
  if (value and value.head ~= rejected) or (r.nonce ~= '' and r.leaseUntil > now) or (mode == 'backoff' and r.retryAt > now) then
    replies[i] = '-' .. raw
  else
    if value and mode ~= 'discard' then
      table.insert(r.values, 1, value)
    end
    -- A nonce lasts until a write or a fill, so loads that still run under it may fill.
    if r.nonce == '' then
      r.nonce = random .. micros
    end
    r.leaseUntil, r.retryAt = now + tonumber(life), 0
    local leased, ttl = render(r)
    redis.call('SET', key, leased, 'PX', ttl)
    replies[i] = 'G' .. leased
  end
end
replies[#KEYS + 1] = micros
return replies

-- The values that follow a record's prefix. This file comes after record.lua.
local VALUE = '^(%d+),([vn]),([%d.]*),(%d+),(%d*),(%w+),(%d+):'

-- lifetime is when a value expires, and when its stale window ends. A limit of zero is none.
local function lifetime(life, grace, limit)
  limit = limit > 0 and limit or math.huge
  return math.min(now + life, limit), math.min(now + life + grace, limit)
end

-- parse leaves out whatever has run out or makes no sense.
local function parse(raw)
  local floor, floorUntil, wroteAt, unversionedAt, holdUntil, at, format, nonce, leaseUntil, retryAt = prefix(raw)
  local r = {floor = floor, floorUntil = floorUntil, wroteAt = wroteAt, unversionedAt = unversionedAt, holdUntil = holdUntil,
    nonce = nonce or '', leaseUntil = num(leaseUntil or ''), retryAt = num(retryAt or ''), values = {}}
  while format == '1' and at < #raw do
    local _, n, schema, kind, rank, expires, ends, stamp, size = string.find(string.sub(raw, at + 1, at + 256), VALUE)
    if not n or at + n + tonumber(size) > #raw then
      break
    end
    local last = at + n + tonumber(size)
    ends = num(ends == '' and expires or ends)
    if ends > now then
      r.values[#r.values + 1] = {schema = schema, kind = kind, rank = ranked(rank) and rank or '', expires = num(expires), ends = ends,
        stamp = stamp, head = string.sub(raw, at + 1, at + n), raw = string.sub(raw, at + 1, last)}
    end
    at = last
  end
  return r
end

local function read(key)
  return parse(redis.pcall('GET', key))
end

-- take removes the value of a schema from the record, and returns it.
local function take(r, schema)
  for i, value in ipairs(r.values) do
    if value.schema == schema then
      return table.remove(r.values, i)
    end
  end
end

-- put makes a value the record's newest, and keeps at most one of another schema beside it.
local function put(r, schema, kind, rank, expires, ends, stamp, bytes)
  local head = table.concat({schema, kind, rank, text(expires), ends > expires and text(ends) or '', stamp, text(#bytes)}, ',')
  r.values = {{ends = ends, raw = head .. (#bytes == 0 and '0:' or ':') .. bytes}, r.values[1]}
end

local function render(r)
  local lease = r.nonce .. '|' .. text(r.leaseUntil) .. '|' .. text(r.retryAt)
  return spell(r.floor, r.floorUntil, r.wroteAt, r.unversionedAt, r.holdUntil, lease, r.leaseUntil, r.values)
end

local function failed(reply)
  return type(reply) == 'table' and reply.err
end

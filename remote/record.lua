-- The record, as record.go parses it and docs/formats.md describes it. This file comes before each script but lone.lua.
local now = tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)

local PREFIX = '^nc(%d+)|([%d.]*)|(%d*)|(%d*)|(%d*)|(%d*)|(%w*)|(%d*)|(%d*);'

-- Times are milliseconds, and zero is written as nothing.
local function num(s)
  return s ~= '' and #s <= 13 and tonumber(s) or 0
end

-- Formatting is slow, and the keys of one run mostly get the same few times. The index is negative because
-- miniredis would grow an array up to a positive one.
local texts = {}
local function text(n)
  if n == 0 then
    return ''
  end
  local s = texts[-n]
  if not s then
    s = string.format('%d', n)
    texts[-n] = s
  end
  return s
end

-- A rank is a version and ".0", or ".5" for just above it. A double cannot hold one, so they compare as text.
local function below(a, b)
  return #a < #b or (#a == #b and a < b)
end

local function ranked(s)
  return string.find(s, '^%d+%.[05]$') and not below('9223372036854775807.5', s)
end

-- prefix returns a record's floor and the times of its writes, without what has run out or makes no sense. If it is a
-- record at all, the prefix's length and its other fields follow, as text.
local function prefix(raw)
  local _, at, format, floor, floorUntil, wroteAt, unversionedAt, holdUntil, nonce, leaseUntil, retryAt
  if type(raw) == 'string' then
    _, at, format, floor, floorUntil, wroteAt, unversionedAt, holdUntil, nonce, leaseUntil, retryAt = string.find(raw, PREFIX)
  end
  if not at or at > 256 then
    return '', 0, 0, 0, 0
  end
  floorUntil, holdUntil = num(floorUntil), num(holdUntil)
  if floorUntil <= now or not ranked(floor) then
    floor, floorUntil = '', 0
  end
  if holdUntil <= now then
    wroteAt, unversionedAt, holdUntil = '', '', 0
  end
  return floor, floorUntil, num(wroteAt), num(unversionedAt), holdUntil, at, format, nonce, leaseUntil, retryAt
end

-- spell returns a record, and how long it must live. The lease is its last three fields, and lasts until ends.
local function spell(floor, floorUntil, wroteAt, unversionedAt, holdUntil, lease, ends, values)
  local raw = 'nc1|' .. floor .. '|' .. text(floorUntil) .. '|' .. text(wroteAt) .. '|' .. text(unversionedAt) .. '|' ..
    text(holdUntil) .. '|' .. lease .. ';'
  ends = math.max(ends, floorUntil, holdUntil, now + 1)
  for i = 1, #values do
    local value = values[i]
    raw, ends = raw .. value.raw, math.max(ends, value.ends)
  end
  return raw, text(ends - now)
end

local replies = {}

-- ARGV: token, the time in seconds, the last send that Redis should have, this send's number, the bound on keys, then
-- a key and its delta for each. With no keys it only looks.
-- Returns the last send that Redis has, which keys of it overflowed, when it came, and how many keys Redis holds.
local now, previous, seq, bound, first = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5]), 6

-- Lua's numbers are doubles, so a large one is added in two halves.
local function halves(text)
  local sign, whole = string.match(text, '^(%-?)(%d+)$')
  sign = sign == '' and 1 or -1
  if #whole <= 9 then
    return 0, sign * tonumber(whole, 10)
  end
  return sign * tonumber(string.sub(whole, 1, -10), 10), sign * tonumber(string.sub(whole, -9), 10)
end

-- add returns nothing if the sum is no int64.
local function add(a, b)
  if #a < 16 and #b < 16 then
    return digits(tonumber(a) + tonumber(b))
  end
  local ahigh, alow = halves(a)
  local bhigh, blow = halves(b)
  local high, low, sign, most = ahigh + bhigh, alow + blow, '', 854775807
  if high * 1e9 + low < 0 then
    high, low, sign, most = 0 - high, 0 - low, '-', most + 1
  end
  local carry = math.floor(low / 1e9)
  high, low = high + carry, math.abs(low - carry * 1e9)
  if high == 0 then
    return sign .. digits(low)
  elseif high < 9223372036 or high == 9223372036 and low <= most then
    return sign .. string.format('%.0f%09.0f', high, low)
  end
end

local fields = {'#', name}
for i = first, #ARGV, 2 do
  fields[#fields + 1] = '+' .. ARGV[i]
end
local got = redis.call('HMGET', hash, unpack(fields))
local s, me = readState(got[1]), readMember(got[2])
if not me then
  return {'unknown'}
end

if me.seq ~= previous then
  -- This send ran before, or is late, or Redis has gone back. Writing nothing keeps the evidence for a retry.
elseif #fields > 2 then
  local writes, refused, grown = {}, {}, 0
  for i = 3, #fields do
    local at = first + 2 * (i - 3)
    local sum = ARGV[at + 1]
    if got[i] then
      sum = add(got[i], sum) -- rule: send-adds-to-sum
    else
      grown = grown + weight(ARGV[at])
    end
    if sum then
      writes[#writes + 1] = fields[i]
      writes[#writes + 1] = sum
    else
      refused[#refused + 1] = digits(i - 3)
    end
  end
  -- What is set aside has a bound of its own, or it would come to hold up all new keys.
  if grown > 0 and s.held + grown > bound and s.held + grown > bound + readAside(redis.call('HGET', hash, '#aside')).held then
    return {'full'}
  end
  s.held, s.last = s.held + grown, ARGV[1] .. '.' .. seq
  me.seen, me.seq, me.refused = now, seq, table.concat(refused, ',')
  -- One write, so no error can come between the sums and their number.
  redis.call('HSET', hash, '#', spellState(s), name, spellMember(me), unpack(writes))
elseif tonumber(now) - tonumber(me.seen) > 3600 then
  me.seen = now
  evenIfFull()
  redis.call('HSET', hash, name, spellMember(me))
end
return {'ok', me.seq, me.refused, me.seen, digits(s.held)}

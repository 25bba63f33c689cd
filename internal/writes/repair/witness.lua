-- Adds numbers to a witness, the set that journal.go describes. An op brings its own number, then any spans that are
-- void. It gets the witness, after a "+" if its own number was there already.
local LIFE = '600000'

-- The usual lone op brings the number right after the only span. It is done before the functions below are made.
local lone = #KEYS == 1 and redis.pcall('GET', KEYS[1])
if type(lone) == 'string' then
  local head, hi = string.match(lone, '^(nc1|%d+|,[1-9]%d*%-)(%d+)$')
  if head and tonumber(ARGV[1]) == hi + 1 then
    force(KEYS[1], head .. ARGV[1], LIFE)
    return head .. ARGV[1]
  end
end

-- merge returns the witness after any ops, and notes in replies whose number was there already.
local function merge(raw, first, last, replies)
  local los, his = {}, {}
  -- add reports whether all the numbers were there.
  local function add(lo, hi)
    local i = #los
    while i > 0 and los[i] > hi + 1 do
      i = i - 1
    end
    if i == 0 or his[i] < lo - 1 then
      table.insert(los, i + 1, lo)
      table.insert(his, i + 1, hi)
      return false
    end
    if los[i] <= lo and hi <= his[i] then
      return true
    end
    if hi > his[i] then
      his[i] = hi
    end
    while lo < los[i] do
      if i > 1 and his[i - 1] >= lo - 1 then
        table.remove(los, i)
        table.remove(his, i - 1)
        i = i - 1
      else
        los[i] = lo
      end
    end
    return false
  end
  local function addAll(text)
    for lo, hi in string.gmatch(text, ',(%d+)%-(%d+)') do
      lo, hi = tonumber(lo), tonumber(hi)
      if 0 < lo and lo <= hi and hi < 1e15 then
        add(lo, hi)
      end
    end
  end

  local born = string.match(raw, '^nc1|(%d+)|')
  if born and #born <= 15 then
    addAll(raw)
  else
    born = string.match(ARGV[first], '^%d+')
  end
  for i = first, last do
    local number = tonumber(ARGV[i])
    if not number then
      number = tonumber(string.match(ARGV[i], '^%d+'))
      addAll(ARGV[i])
    end
    replies[i] = add(number, number) -- rule: witness-adds-one-number
  end

  raw = 'nc1|' .. born .. '|'
  for i = 1, #los do
    raw = raw .. string.format(',%d-%d', los[i], his[i])
  end
  return raw
end

local function advance(key, first, last, replies)
  local raw = redis.pcall('GET', key)
  raw = merge(type(raw) == 'string' and raw or '', first, last, replies)
  force(key, raw, LIFE)
  for i = first, last do
    replies[i] = replies[i] and '+' .. raw or raw
  end
end

local replies, first = {}, 1
for i = 1, #KEYS do
  if KEYS[i + 1] ~= KEYS[first] then
    advance(KEYS[first], first, i, replies)
    first = i + 1
  end
end
return replies

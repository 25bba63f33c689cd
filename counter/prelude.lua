-- All of a counter is one hash, so that Redis keeps, moves or loses it whole. README.md has the fields.
local hash, name = KEYS[1], '@' .. ARGV[1]

local function readState(raw)
  local s = {}
  s.held, s.number, s.id, s.holder, s.beat, s.cursor, s.last =
    string.match(raw or 'nc1|0|0|||0|0|', '^nc1|(%d+)|(%d+)|(%x*)|(%w*)|(%d+)|(%d+)|([%w.]*)$')
  if not s.held then
    error('the key holds something other than a counter of format 1')
  end
  s.held, s.number, s.beat = tonumber(s.held), tonumber(s.number), tonumber(s.beat)
  return s
end

local function digits(n) return string.format('%.0f', n) end

local function spellState(s)
  return table.concat({'nc1', digits(s.held), digits(s.number), s.id, s.holder, digits(s.beat), s.cursor, s.last}, '|')
end

local function readMember(raw)
  local m = {}
  m.seen, m.seq, m.offered, m.refused = string.match(raw or '', '^(%d+)|(%d+)|(%d+)|([%d,]*)$')
  return m.seen and m
end

local function spellMember(m) return table.concat({m.seen, m.seq, m.offered, m.refused}, '|') end

-- readAside reads what aside.lua keeps of all the batches that are set aside.
local function readAside(raw)
  local a = {}
  a.held, a.credit, a.class, a.cursor = string.match(raw or '0|0|open|0', '^(%d+)|(%d+)|(%a+)|(%d+)$')
  a.held, a.credit = tonumber(a.held), tonumber(a.credit)
  return a
end

-- readNote returns a key's class, and its delta in each of those batches, as in '(5)(-1)'.
local function readNote(key)
  return string.match(redis.call('HGET', hash, '?' .. key) or 'open', '^(%a+)(.*)$')
end

-- weight is what a key counts for in a bound, as in key.go.
local function weight(key) return 1 + math.floor(#key / 256) end

-- A Redis that is out of memory lets a script go on writing once it has deleted, even nothing. Without this, counts
-- that had filled it could never be saved.
local function evenIfFull() redis.call('HDEL', hash, '') end


-- All of a counter is one hash, so that Redis keeps, moves or loses it whole. docs/formats.md has the fields.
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

-- weight is what a key counts for in a bound, as in key.go.
local function weight(key) return 1 + math.floor(#key / 256) end

-- A Redis that is out of memory lets a script go on writing once it has deleted, even nothing. Without this, counts
-- that had filled it could never be saved.
local function evenIfFull() redis.call('HDEL', hash, '') end

-- ARGV: token, the number of the last batch that the caller was given, the ID of a batch that it has saved, what it
-- wants ('take' or 'release'), the beat that it last saw if it would yield to a save since, a beat that it has seen
-- stand still for a whole lease, the time before which a member is forgotten.
-- Returns an outcome, the beat, the keys held, the caller's last batch; then a batch's ID, keys and deltas.
local token, offered, saved, want, since, stalled, oldest = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6], ARGV[7]
local mostKeys, page = 1000, 50

local got = redis.call('HMGET', hash, '#', name)
local s, me = readState(got[1]), readMember(got[2])
if not me then
  return {'unknown'}
end
local beat, changed = digits(s.beat), false

local function change()
  if not changed then
    changed, s.beat = true, s.beat + 1
    evenIfFull()
  end
end

local function reply(outcome)
  if changed then
    redis.call('HSET', hash, '#', spellState(s), name, spellMember(me))
  end
  return {outcome, digits(s.beat), digits(s.held), me.offered}
end

local function sealedFields()
  local fields = {}
  for key in string.gmatch(redis.call('HGET', hash, '#batch'), '([^#]*)#') do
    fields[#fields + 1] = '=' .. key
  end
  return fields
end

local function finish()
  local fields = sealedFields()
  for _, field in ipairs(fields) do
    s.held = s.held - weight(string.sub(field, 2))
  end
  redis.call('HDEL', hash, '#batch', unpack(fields))
  s.id = ''
end

-- seal moves the next keys into a batch, unless they all add up to zero. It reports whether it has been round the hash.
local function seal()
  local taken, gone, writes, keys, load, round = {}, {}, {}, {}, 0, false
  while not round and load < mostKeys - 2 * page do
    local found = redis.call('HSCAN', hash, s.cursor, 'COUNT', page)
    for i = 1, #found[2], 2 do
      local field, value = found[2][i], found[2][i + 1]
      local kind, key = string.sub(field, 1, 1), string.sub(field, 2)
      local member = kind == '@' and field ~= name and readMember(value)
      if #gone == mostKeys then
        found[1] = nil -- COUNT is only a hint: the next batch starts with this page again
        break
      elseif not taken[field] and (kind == '+' or member and tonumber(member.seen) < tonumber(oldest)) then
        taken[field], gone[#gone + 1], load = true, field, load + weight(key)
        if kind == '+' and value == '0' then
          s.held = s.held - weight(key)
        elseif kind == '+' then
          keys[#keys + 1] = key
          writes[#writes + 1] = '=' .. key
          writes[#writes + 1] = value
        end
      end
    end
    s.cursor, round = found[1] or s.cursor, found[1] == '0'
  end
  if #keys > 0 then
    -- If a failover undoes this, the next seal has the same ID only if it holds the very same adds.
    s.number = s.number + 1
    s.id = redis.sha1hex(s.last .. '#' .. digits(s.number) .. '#' .. table.concat(writes, '#'))
    redis.call('HSET', hash, '#batch', table.concat(keys, '#') .. '#', unpack(writes))
  end
  if #gone > 0 then
    redis.call('HDEL', hash, unpack(gone))
  end
  return round
end

if tonumber(me.offered) < tonumber(offered) then
  return reply('undone')
end
if s.id ~= '' and s.id == saved then
  change()
  finish()
end
local mine, free, empty = s.holder == token, s.holder == '', s.id == '' and s.held == 0
if want == 'release' or empty then
  if mine then
    change()
    s.holder = ''
  end
  return reply('idle')
elseif not mine and not free and beat ~= stalled then
  return reply('busy')
elseif free and s.id == '' and since ~= '' and since ~= beat then
  return reply('idle') -- another has just saved
end

change()
s.holder = token
local outcome = s.id == '' and seal() and 'last' or 'more'
if s.id == '' then
  return reply(outcome)
end
me.offered = digits(s.number)
local out, fields = reply(outcome), sealedFields()
out[#out + 1] = s.id
for i, delta in ipairs(redis.call('HMGET', hash, unpack(fields))) do
  out[#out + 1] = string.sub(fields[i], 2)
  out[#out + 1] = delta
end
return out

-- ARGV: token, the number of the last batch that the caller was given, the ID of a batch that it has saved, what it
-- wants ('take', 'retry' or 'release'), the beat that it last saw if it would yield to a save since, a beat that it has
-- seen stand still for a whole lease, the time before which a member is forgotten.
-- Or it wants 'fail', and adds: the ID of the batch that has failed, the time in milliseconds, how many of those a batch
-- may keep failing before it is set aside, the bound on keys.
-- Returns an outcome, the beat, the keys held, those of them aside, the caller's last batch; then a batch's ID, keys and deltas.
local token, offered, saved, want, since, stalled, oldest = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6], ARGV[7]
local mostKeys, page, mostPages = 1000, 50, 40

local got = redis.call('HMGET', hash, '#', name, '#aside')
local s, me, a = readState(got[1]), readMember(got[2]), readAside(got[3])
if not me then
  return {'unknown'}
end
local beat, changed = digits(s.beat), false

-- change is for a step that needs no lease, and must not make a dead holder look alive.
local function change()
  changed = true
  evenIfFull()
end

local function step()
  s.beat = tonumber(beat) + 1
  change()
end

local function reply(outcome)
  if changed then
    redis.call('HSET', hash, '#', spellState(s), name, spellMember(me))
    writeAside(a)
  end
  return {outcome, digits(s.beat), digits(s.held), digits(a.held), me.offered}
end

-- sealed returns the sealed batch's keys, their fields and their weight.
local function sealed()
  local keys, fields, load = {}, {}, 0
  for key in string.gmatch(redis.call('HGET', hash, '#batch'), '([^#]*)#') do
    keys[#keys + 1], fields[#fields + 1], load = key, '=' .. key, load + weight(key)
  end
  return keys, fields, load
end

local function unseal(fields)
  redis.call('HDEL', hash, '#batch', '#failing', unpack(fields))
  s.id = ''
end

local function finish()
  local keys, fields, load = sealed()
  unseal(fields)
  s.held, a.credit = s.held - load, fullCredit
  for _, key in ipairs(a.held > 0 and keys or {}) do
    local class, deltas = readNote(key)
    if class ~= 'open' then
      writeNote(key, 'cleared', deltas)
    end
  end
end

-- fail sets the sealed batch aside, if it is time to.
local function fail(now, patience, bound)
  local failing, first = string.match(redis.call('HGET', hash, '#failing') or '', '^(%x+)|(%d+)$')
  if failing ~= s.id then
    first = now
    redis.call('HSET', hash, '#failing', s.id .. '|' .. now)
  end
  local keys, fields, load = sealed()
  local others, overdue = s.held - a.held - load, math.abs(tonumber(now) - tonumber(first)) >= patience
  local inTheWay = others > 0 or load + mostKeys > bound -- a send that does not fit waits in its instance
  local credit = a.held > 0 and a.credit or 0
  if credit == 0 and not (overdue and inTheWay) or a.held + load > bound then
    return
  end
  local left = a.held > 0 and math.max(credit - 1, 0) or fullCredit
  if putAside(a, s.id, keys, redis.call('HMGET', hash, unpack(fields))) then
    unseal(fields)
    a.credit = left
    if credit == 0 then
      startNextClass(a) -- or a class in which all fail would keep the others from their turn
    end
  end
end

local function classOf(key) return a.held > 0 and readNote(key) or 'open' end

-- seal moves the next keys of one class into a batch, unless they all add up to zero. It reports whether it has been
-- round the hash.
local function seal()
  local taken, gone, writes, keys, load, round = {}, {}, {}, {}, 0, false
  local scan, most = a.class == 'open' and s or a, a.class == 'suspect' and 1 or mostKeys
  for _ = 1, mostPages do
    local found = redis.call('HSCAN', hash, scan.cursor, 'COUNT', page)
    for i = 1, #found[2], 2 do
      local field, value = found[2][i], found[2][i + 1]
      local kind, key = string.sub(field, 1, 1), string.sub(field, 2)
      local member = kind == '@' and field ~= name and readMember(value)
      if #gone == most then
        found[1] = nil -- COUNT is only a hint: the next batch starts with this page again
        break
      elseif not taken[field] and (kind == '+' and classOf(key) == a.class or member and tonumber(member.seen) < tonumber(oldest)) then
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
    scan.cursor, round = found[1] or scan.cursor, found[1] == '0'
    if round or #gone == most or load >= mostKeys - 2 * page then
      break
    end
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
  if round and a.held > 0 then
    startNextClass(a)
  end
  return round
end

if tonumber(me.offered) < tonumber(offered) then
  return reply('undone')
end
if s.id ~= '' and s.id == saved then
  step()
  finish()
elseif isAside(saved) then
  change()
  s.held = s.held - finishAside(a, saved)
  writeAside(a)
end

if want == 'fail' then
  if s.id == ARGV[8] then
    change()
    fail(ARGV[9], tonumber(ARGV[10]), tonumber(ARGV[11]))
  end
  return reply(isAside(ARGV[8]) and 'aside' or 'idle')
elseif want == 'retry' and a.held == 0 then
  return reply('idle')
elseif want == 'retry' then
  change()
  me.offered = digits(s.number)
  local id, out = nextAside(), reply('more')
  out[#out + 1] = id
  for key, delta in batchAside(id) do
    out[#out + 1] = key
    out[#out + 1] = delta
  end
  return out
end

local mine, free, empty = s.holder == token, s.holder == '', s.id == '' and s.held == a.held
if want == 'release' or empty then
  if mine then
    step()
    s.holder = ''
  end
  return reply('idle')
elseif not mine and not free and beat ~= stalled then
  return reply('busy')
elseif free and s.id == '' and since ~= '' and since ~= beat then
  return reply('idle') -- another has just saved
end

step()
s.holder = token
local outcome = s.id == '' and seal() and 'last' or 'more'
if s.id == '' then
  return reply(outcome)
end
me.offered = digits(s.number)
local out, keys, fields = reply(outcome), sealed()
out[#out + 1] = s.id
for i, delta in ipairs(redis.call('HMGET', hash, unpack(fields))) do
  out[#out + 1] = keys[i]
  out[#out + 1] = delta
end
return out

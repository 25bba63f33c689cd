-- A batch that keeps failing is set aside, so that later ones go on. It cannot be split: a Save that fails may have
-- committed, so it is only ever offered again whole, under its ID. What is divided is its keys' later adds. Each key has
-- a class, and a batch holds keys of one class:
--
--   open     in no batch that is aside
--   suspect  in one, and perhaps its cause; it is saved alone
--   cleared  in one, but saved since; it stays apart from open keys, any of which may be the next to fail
--   stuck    it failed alone; its later adds wait until that batch is saved
--
-- An instance that knows nothing of this passes these fields by, and treats every key as open.
local nextClass = {open = 'cleared', cleared = 'suspect', suspect = 'open'}

-- While Saves succeed the database is up, so this many batches in a row are set aside at their first failure. Past that
-- it may be down, and setting aside more would only turn sums into many small batches.
local fullCredit = 10
local mostAside, queueEntry = 10000, 41

local function writeNote(key, class, deltas)
  if deltas == '' then
    redis.call('HDEL', hash, '?' .. key)
  else
    redis.call('HSET', hash, '?' .. key, class .. deltas)
  end
end

local function without(text, part)
  local from, to = string.find(text, part, 1, true)
  return from and string.sub(text, 1, from - 1) .. string.sub(text, to + 1) or text
end

local function readQueue() return redis.call('HGET', hash, '#queue') or '' end

local function writeAside(a)
  if a.held > 0 then
    redis.call('HSET', hash, '#aside', table.concat({digits(a.held), digits(a.credit), a.class, a.cursor}, '|'))
  else
    redis.call('HDEL', hash, '#aside', '#queue')
    a.class = 'open'
  end
end

local function startNextClass(a) a.class, a.cursor = nextClass[a.class], '0' end

-- putAside stores a batch, first in the queue. It reports whether there was room.
local function putAside(a, id, keys, deltas)
  local queue, words = readQueue(), {}
  if #queue >= mostAside * queueEntry then
    return false
  end
  for i, key in ipairs(keys) do
    local class, earlier = readNote(key)
    writeNote(key, (#keys == 1 or class == 'stuck') and 'stuck' or 'suspect', earlier .. '(' .. deltas[i] .. ')')
    a.held, words[i] = a.held + weight(key), key .. '#' .. deltas[i] .. '#'
  end
  redis.call('HSET', hash, '!' .. id, table.concat(words), '#queue', id .. '#' .. queue)
  return true
end

-- batchAside walks a batch's keys and deltas.
local function batchAside(id) return string.gmatch(redis.call('HGET', hash, '!' .. id) or '', '([^#]*)#([^#]*)#') end

local function isAside(id) return id ~= '' and redis.call('HGET', hash, '!' .. id) end

-- finishAside forgets a batch that has been saved, and returns its weight.
local function finishAside(a, id)
  local freed = 0
  for key, delta in batchAside(id) do
    local _, deltas = readNote(key)
    writeNote(key, 'cleared', without(deltas, '(' .. delta .. ')'))
    freed = freed + weight(key)
  end
  redis.call('HDEL', hash, '!' .. id)
  redis.call('HSET', hash, '#queue', without(readQueue(), id .. '#'))
  a.held, a.credit = a.held - freed, fullCredit
  return freed
end

-- nextAside returns the first ID of the queue, and moves it to the end.
local function nextAside()
  local queue = readQueue()
  redis.call('HSET', hash, '#queue', string.sub(queue, queueEntry + 1) .. string.sub(queue, 1, queueEntry))
  return string.sub(queue, 1, queueEntry - 1)
end


-- Sends messages, and keeps count of their deliveries. README.md has the rules. Times are in microseconds.
local DELIVERY, BURST = 100, 500000 -- 10,000 deliveries a second, and half a second's worth at once
local now, longestHold, nodes = tonumber(micros), tonumber(ARGV[3]), tonumber(ARGV[4])

local function digits(n)
  return string.format('%d', n)
end

local state = values[2] or ''
local _, marksAt, paidUntil, unheldUntil, heldId, previous, opened, due =
  string.find(state, '^nc1|(%d+)|(%d+)|(%w*)|(%w*)|(%d+)|(%d+)|')
paidUntil, unheldUntil = tonumber(paidUntil or '0'), tonumber(unheldUntil or '0')
if string.sub(id, -1) == 'm' then -- the last sender cannot follow a message that is held
  unheldUntil = now + 3600e6 -- rule: old-sender-stops-holding
end

-- While marks are held, the id names their batch and the time of the last.
local batch, addedAt = string.match(id, '^(%w+)H(%d+)$')
local held, overdue = '', false
if not batch then
  previous = id
elseif heldId == id then
  held, opened = string.sub(state, marksAt + 1), tonumber(opened)
  due = math.min(tonumber(due), opened + longestHold)
  overdue = now >= due or now < opened
else
  batch, overdue = nil, true
  previous = 'lost' -- rule: lost-marks-break-chain
end

local function position()
  return 'nc1|' .. epoch .. '|' .. seq .. '|' .. id
end

local function laterInBatch()
  return batch .. 'H' .. digits(math.max(now, tonumber(addedAt) + 1))
end

local function save(rest)
  force(heldKey, 'nc1|' .. digits(paidUntil) .. '|' .. digits(unheldUntil) .. '|' .. rest, life)
end

-- send publishes marks, after any that are held. A stamp asks for acknowledgements. If the channel is forbidden it returns
-- why, and the position moves all the same, so listeners know that they missed something.
local function send(sender, marks, stamp)
  local sentAt = micros
  if batch then
    id, sender, sentAt = laterInBatch() .. 'n', '', digits(opened)
    marks = held .. marks -- rule: message-has-held-marks
  else
    seq, id = digits(tonumber(seq) + 1), fresh .. 'n' -- rule: message-moves-position
  end
  if stamp then
    sender, sentAt = '!' .. sender, digits(stamp)
  end
  local at = position()
  force(key, at, life)
  local message = at .. '|' .. previous .. '|' .. sentAt .. '|' .. sender .. '|'
  message = message .. marks -- rule: message-has-marks
  local listeners, denied = redis.pcall('PUBLISH', key, message), ''
  if type(listeners) == 'table' then
    listeners, denied = 0, listeners.err or ''
  end
  if together then
    paidUntil = math.min(math.max(paidUntil, now), now + BURST) + DELIVERY * (listeners + nodes)
    save('||0|0|')
  end
  return denied
end


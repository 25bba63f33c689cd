-- Publishes the marks of all its ops, which come joined, or holds them for a later message. A "!" among them says that
-- some may be strict. receipt.go parses the reply.
local SHORTEST_HOLD, MOST_HELD = 5000, 65536
local sender, marks = ARGV[5], ARGV[6]
local denied, releaseIn, registry, strictCaches = '', '', '', listed

local wait = paidUntil - BURST - now
if string.find(marks, '!', 1, true) then
  local head, stamp = openRegistry(), nil
  registry = '?'
  if head then
    stamp = math.max(now, head.stamp + 1)
    head.stamp = stamp
    saveHead(head)
    registry = redis.call('GET', registryKey)
    if flagged and not strictCaches and now > math.max(head.doubt, head.latest) then -- the list has only expired
      epoch, flagged = string.sub(epoch, 1, -2), false
    end
  end
  denied = send(sender, (string.gsub(marks, '!', '')), stamp)
elseif overdue or not batch and wait <= 0 or not together or longestHold == 0 or now < unheldUntil or #held + #marks > MOST_HELD then
  denied = send(sender, marks)
else
  if not batch then
    batch, addedAt, seq = fresh, '0', digits(tonumber(seq) + 1)
    opened, due = now, now + math.min(math.max(wait, SHORTEST_HOLD), longestHold)
    releaseIn = digits(due - now)
  end
  id = laterInBatch()
  force(key, position(), life) -- rule: held-marks-move-position
  save(id .. '|' .. previous .. '|' .. digits(opened) .. '|' .. digits(due) .. '|' .. held .. marks)
end

if flagged and not strictCaches then
  strictCaches = anyCache() -- rule: lost-list-has-any-cache
end
return {denied .. '\n' .. position() .. '\n' .. micros .. '\n' .. releaseIn .. '\n' .. (strictCaches or '') .. '\n' .. registry, micros}

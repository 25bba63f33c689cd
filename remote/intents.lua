-- Edits the list of intents in a record or a token. intents.go describes the list and the changes.

-- editIntents returns the list that changes make of another, with at most so many entries, and when its last one ends.
-- Then come whether it has gained an intent, whether it differs in any way that matters, and an entry for one that it
-- has lost.
local function editIntents(list, changes, most)
  local FOLDED, CLEARED = '0000000', '0000000000000'
  local now = tonumber(string.sub(micros, 1, -4))
  local order, ends = {}, {}
  for id, time in string.gmatch(list, '(%w%w%w%w%w%w%w)(%d%d%d%d%d%d%d%d%d%d%d%d%d)') do
    if tonumber(time) > now then
      order[#order + 1], ends[id] = id, tonumber(time)
    end
  end

  local gained, differs, cleared = false, false, ''
  for sign, id, life in string.gmatch(changes, '([+=])(%w+),(%d+)') do
    local old, new = ends[id], now + tonumber(life)
    local late = false
    late = sign == '+' and string.find(list, id .. CLEARED, 1, true) -- rule: cleared-intent-stays-cleared
    if life == '0' then
      ends[id] = nil -- rule: commit-clears-intent
      differs, cleared = differs or old ~= nil, id .. CLEARED
    elseif old then
      if sign == '+' and old > new then new = old end -- rule: announcement-never-shortens
      -- A repeat comes to almost the same time, and must not replace a token for that.
      ends[id], differs = new, differs or math.abs(new - old) > 1000
    elseif not late then
      order[#order + 1], ends[id], gained, differs = id, new, true, true
    end
  end

  local named, folded, last = {}, ends[FOLDED], 0
  for _, id in ipairs(order) do
    if ends[id] and id ~= FOLDED then
      named[#named + 1] = id
    end
  end
  while #named + (folded and 1 or 0) > most do
    local excess = table.remove(named)
    folded = math.max(folded or 0, ends[excess]) -- rule: excess-is-folded
  end
  if folded then
    named[#named + 1], ends[FOLDED] = FOLDED, folded
  end
  for i, id in ipairs(named) do
    named[i], last = id .. string.format('%013d', ends[id]), math.max(last, ends[id])
  end
  return table.concat(named), string.format('%d', last), gained, differs, #named < most and cleared or ''
end

-- replaceNote changes the intents of a record whose values stay. Its note is from one place up to another. If it has
-- gained an intent, the loads under way and the values built on it know nothing of that, so it loses its lease and its
-- generation. Its nonce still ends in the time of its last write.
local function replaceNote(key, from, to, note, ends, gained)
  local record = redis.call('GET', key)
  local prefix, rest = string.sub(record, 1, from - 1), string.sub(record, to)
  if gained then
    prefix = string.gsub(prefix, '|(%u)%w-(T%w+)|%d*|%d*;$', '|%1' .. micros .. '%2||;')
    local size, at = string.match(rest, '^002,n,,%d*,,0,(%d+):()')
    rest = size and string.sub(rest, at + tonumber(size)) or rest
  end
  local life = math.max(redis.call('PTTL', key), (tonumber(ends) or 0) - tonumber(string.sub(micros, 1, -4)), 1)
  force(key, prefix .. note .. rest, string.format('%d', life))
end


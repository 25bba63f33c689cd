-- For each op: renews or adds its descriptions, one a line, and forgets those that have expired. It answers with
-- them all, after a line "full" if some had no room.
-- Instances that agree share a line, which so lasts until the last of them has gone.
local now = tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)
local replies = {}
for i, key in ipairs(KEYS) do
  local life, room, mine = tonumber(ARGV[3 * i - 2]), tonumber(ARGV[3 * i - 1]), ARGV[3 * i]
  local objects, untils, last = {}, {}, now + life
  replies[i] = ''

  local function keep(object, ends)
    if not untils[object] then
      if #object > room then
        replies[i] = 'full\n'
        return
      end
      objects[#objects + 1], room = object, room - #object
    end
    untils[object], last = math.max(untils[object] or 0, ends), math.max(last, ends)
  end

  local raw = redis.pcall('GET', key)
  for line in string.gmatch(type(raw) == 'string' and raw or '', '[^\n]+') do
    local _, at, digits = string.find(line, '^nc1|(%d+)|')
    if at and #digits <= 13 and tonumber(digits) > now then
      keep(string.sub(line, at + 1), tonumber(digits))
    end
  end
  for object in string.gmatch(mine, '[^\n]+') do
    keep(object, now + life)
  end

  local lines = {}
  for n, object in ipairs(objects) do
    lines[n] = 'nc1|' .. string.format('%d', untils[object]) .. '|' .. object .. '\n'
  end
  local text = table.concat(lines)
  force(key, text, string.format('%d', last - now))
  replies[i] = replies[i] .. text
end
replies[#KEYS + 1] = micros
return replies

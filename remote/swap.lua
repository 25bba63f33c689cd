-- Replaces each record, if its head is still the one that the caller saw. swap.go spells the arguments, and record.go
-- the records: this script knows nothing of their format.
--
-- For each key it returns a time in microseconds if it has stored the record, "-" and the record that is there if that
-- is another, or "!" and Redis's error if there is no room.
local replies = {}
for i = 1, #KEYS do
  local key, seen, record, afterTime, life, rare = KEYS[i], unpack(ARGV, 5 * i - 4, 5 * i)
  local head = redis.pcall('GETRANGE', key, '0', '511')
  if type(head) ~= 'string' then
    head = '' -- a key of another type
  end
  if head ~= seen then replies[i] = '-' .. (#head < 512 and head or redis.call('GET', key)) end -- rule: swap-compares
  if not replies[i] then
    local at, kept, frees = micros, '', false
    if rare ~= '' then
      local from, to, sent, flag = string.match(rare, '^(%d+),(%-?%d+),(%d*),(%w)$')
      kept, frees = to == '0' and '' or redis.call('GETRANGE', key, from, to), flag == 'f'
      if flag == 'g' then
        record = record .. micros -- rule: generation-is-minted
      end
      if to == '-1' then
        life = string.format('%d', math.max(tonumber(life), redis.call('PTTL', key)))
      end
      if sent ~= '' and tonumber(sent) < tonumber(micros) then
        at = sent -- rule: set-is-dated-when-sent
      end
    end
    if afterTime ~= '' then
      record = record .. at .. afterTime
    end
    if kept ~= '' then
      record = record .. kept
    end
    local failure
    if frees then
      force(key, record, life)
    elseif forced then
      failure = 'OOM Redis is out of memory'
    else
      failure = redis.pcall('SET', key, record, 'PX', life).err
    end
    if failure and not string.find(failure, 'OOM', 1, true) then
      return {err = failure}
    end
    replies[i] = failure and '!' .. failure or at
  end
end
replies[#KEYS + 1] = micros
return replies

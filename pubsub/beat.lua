-- Returns the position, making one if there is none. Either way it writes, and so fails on a replica.
local position = 'nc1|' .. epoch .. '|' .. seq .. '|' .. id
if not found then
  force(key, position, life)
end
redis.call('PEXPIRE', key, life)
local replies = {}
for i = 1, #KEYS do
  replies[i] = position
end
replies[#KEYS + 1] = micros
return replies

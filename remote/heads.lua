-- For each key: Redis's time, and then the start of what the key holds. dependency.go takes ages from the two.
local replies = {}
for i = 1, #KEYS do
  local head = redis.pcall('GETRANGE', KEYS[i], '0', '511')
  replies[i] = micros .. (type(head) == 'string' and head or '')
end
replies[#KEYS + 1] = micros
return replies

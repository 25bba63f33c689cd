-- Writes each beacon's number. One that arrives late takes the beacon back, which only proves less.
local replies = {}
for i, key in ipairs(KEYS) do
  force(key, ARGV[2 * i - 1], ARGV[2 * i])
  replies[i] = ''
end
replies[#KEYS + 1] = micros
return replies

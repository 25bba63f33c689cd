-- Advances the position and publishes every op's marks as one message. If the channel is forbidden, the position
-- moves all the same, so listeners know that they missed something.
local marks = {}
for i = 1, #KEYS do
  marks[i] = ARGV[4 * i]
end
local previous = id
seq, id = string.format('%d', tonumber(seq) + 1), fresh .. 'm'
local message = table.concat({store(), previous, micros, ARGV[3], table.concat(marks)}, '|')
local reply = redis.pcall('PUBLISH', key, message)
local replies = {}
for i = 1, #KEYS do
  replies[i] = type(reply) == 'table' and reply.err or ''
end
replies[#KEYS + 1] = micros
return replies

-- Advances the position and publishes the marks of all its ops, which come joined. If the channel is forbidden, the
-- position moves all the same, so listeners know that they missed something.
local previous = id
seq, id = string.format('%d', tonumber(seq) + 1), fresh .. 'm' -- rule: message-moves-position
local position = 'nc1|' .. epoch .. '|' .. seq .. '|' .. id
force(key, position, life)
local message = position .. '|' .. previous .. '|' .. micros .. '|' .. ARGV[3] .. '|'
message = message .. ARGV[4] -- rule: message-has-marks
local reply = redis.pcall('PUBLISH', key, message)
return {type(reply) == 'table' and reply.err or '', micros}

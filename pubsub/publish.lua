-- Advances the position and publishes the marks of all its ops, which come joined. If the channel is forbidden, the
-- position moves all the same, so listeners know that they missed something.
local position = 'nc1|' .. epoch .. '|' .. string.format('%d', tonumber(seq) + 1) .. '|' .. fresh .. 'm'
force(key, position, life)
local message = position .. '|' .. id .. '|' .. micros .. '|' .. ARGV[3] .. '|' .. ARGV[4]
local reply = redis.pcall('PUBLISH', key, message)
return {type(reply) == 'table' and reply.err or '', micros}

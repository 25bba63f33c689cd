-- ARGV: token, the time in seconds.
local s = readState(redis.call('HGET', hash, '#'))
evenIfFull()
redis.call('HSET', hash, '#', spellState(s), name, spellMember({seen = ARGV[2], seq = '0', offered = '0', refused = ''}))
return {'ok'}

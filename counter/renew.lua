-- ARGV: token.
local s = readState(redis.call('HGET', hash, '#'))
if s.holder == ARGV[1] then
  s.beat = s.beat + 1
  evenIfFull()
  redis.call('HSET', hash, '#', spellState(s))
end
return {'ok'}

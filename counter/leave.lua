-- ARGV: token. The last to leave a counter with nothing unsaved removes it.
if redis.call('HDEL', hash, name) == 1 and redis.call('HLEN', hash) == 1 then
  redis.call('HDEL', hash, '#')
end
return {'ok'}

-- With "mark", writes each key. Otherwise removes each, and answers "1" for those that were on this server.
-- A mark stays off the replicas, however close they follow, where the server lets a script say so.
if ARGV[1] == 'mark' then
  pcall(redis.set_repl, redis.REPL_NONE)
end
local replies = {}
for i, key in ipairs(KEYS) do
  if ARGV[1] == 'mark' then
    force(key, '1', '10000')
    replies[i] = ''
  else
    replies[i] = string.format('%d', redis.call('DEL', key))
  end
end
replies[#KEYS + 1] = micros
return replies

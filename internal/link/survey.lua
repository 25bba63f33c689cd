-- With "mark", writes each key. Otherwise removes each, and answers "1" for those that were on this server.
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

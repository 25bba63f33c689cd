local time = redis.pcall('TIME')
if time.err then
  return redis.error_reply('NOTIME the server refuses TIME in a script: ' .. time.err)
end
local micros = time[1] .. (#time[2] == 6 and time[2] or string.sub('00000' .. time[2], -6))

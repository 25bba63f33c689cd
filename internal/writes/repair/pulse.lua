-- Advances a shard's pulse, as pulse.go parses it. mode is "beat", "close" for a sender's last, or "leave" for the last
-- of one that has written lately. The reply adds what the server would tell: how many replicas it has, "denied" or "old".
local PULSE = '^nc1|(%d+)|(%d+)|(%d+)|(%d+)|(%d+)|(%d+)|(%d+)|([01])|(%w*)|(%d+)|(%w*)|(%d+)$'

-- Asking first keeps a refusal out of the ACL log. A server that cannot be asked, before 7.0, lacks what is read here.
local asked, allowed = pcall(function() return redis.acl_check_cmd('INFO', 'server') end)
local function info(section)
  local text = asked and allowed and redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end
local about = info('server')
local thisServer = string.match(about, 'run_id:(%w+)') or ''

-- fromDisk reports whether this process, which holds what another wrote at a given time, can only have loaded it: it
-- has never been a replica, and was not there yet to be handed a slot.
local function fromDisk(at)
  local uptime = tonumber(string.match(about, 'uptime_in_seconds:(%d+)'))
  return uptime and tonumber(time[1]) - uptime >= math.floor(tonumber(at) / 1e6) and
    string.match(info('stats'), 'total_net_repl_input_bytes:(%d+)') == '0'
end

local function plusOne(count)
  return string.format('%d', tonumber(count) + 1)
end

local replies = {}
for i, key in ipairs(KEYS) do
  local sender, mode, quiet, life = unpack(ARGV, 4 * i - 3, 4 * i)
  local raw = redis.pcall('GET', key)
  if type(raw) ~= 'string' or not string.find(raw, PULSE) or string.find(raw, '|' .. string.rep('%d', 17) .. '%d*|') then
    raw = 'nc1|' .. micros .. '|0|' .. micros .. '|0|0|0|0|0||0||0'
  end
  local born, beats, at, quietFrom, quietTo, left, leftAt, open, server, restartedAt, finder, ends = string.match(raw, PULSE)
  if tonumber(micros) - tonumber(at) > tonumber(quiet) then
    quietFrom, quietTo = at, micros
  end
  if server ~= '' and thisServer ~= '' and server ~= thisServer and fromDisk(at) then
    restartedAt, finder = micros, open == '1' and sender or ''
  end
  if mode == 'leave' then
    left, leftAt = plusOne(left), micros
  end
  local now = math.floor(tonumber(micros) / 1000)
  ends = math.max(tonumber(ends), now + tonumber(life))
  raw = table.concat({'nc1', born, plusOne(beats), micros, quietFrom, quietTo, left, leftAt, mode == 'beat' and '1' or '0',
    thisServer, restartedAt, finder, string.format('%d', ends)}, '|')
  force(key, raw, string.format('%d', ends - now))

  local told = not asked and 'old' or not allowed and 'denied' or ''
  if mode == 'leave' and asked and allowed then
    told = string.match(info('replication'), 'connected_slaves:(%d+)') or ''
    local _, mayWait = pcall(redis.acl_check_cmd, 'WAIT', '1', '1')
    if told ~= '0' and mayWait ~= true then
      told = 'denied'
    end
  end
  replies[i] = raw .. '|' .. told
end
replies[#KEYS + 1] = micros
return replies

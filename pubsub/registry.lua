-- The registry of leases, as registry.go parses it: a head, and then a slot for each instance. Both have fixed widths,
-- so that a renewal or an acknowledgement costs the same in a fleet of any size.
local LONGEST_LEASE, HEAD = 1000000, 68
local registryKey = key .. ':leases' .. tag

-- An epoch that ends in S says that there is a list of strict caches, so that the loss of that list shows.
local flagged = string.sub(epoch, -1) == 'S'
local listed = values[3] ~= '' and values[3]

-- thisServer tells one Redis process from another, where INFO is allowed. Asking first keeps a refusal out of the ACL log.
local function thisServer()
  -- In miniredis, an error that pcall catches cuts functions off from the script's variables, so none is provoked.
  local check, asked, allowed = rawget(redis, 'acl_check_cmd'), false, false
  if check then
    asked, allowed = pcall(check, 'INFO', 'server')
  end
  local about = (not asked or allowed) and redis.pcall('INFO', 'server')
  local runId = type(about) == 'string' and string.match(about, 'run_id:(%w+)')
  return runId and #runId >= 12 and string.sub(runId, 1, 12)
end

local function spell(head)
  return string.format('nc1|%016d|%016d|%016d|%s\n', head.stamp, head.doubt, head.latest, head.server)
end

-- openRegistry returns the head, or nothing if the registry is out of reach. Until head.doubt, some instance may hold a
-- lease that no slot shows.
local function openRegistry()
  if not together then
    return nil
  end
  local text, server = redis.pcall('GETRANGE', registryKey, 0, HEAD - 1), thisServer()
  local stamp, doubt, latest, was = string.match(type(text) == 'string' and text or '', '^nc1|(%d+)|(%d+)|(%d+)|(%w+)\n$')
  local head = stamp and #text == HEAD and {stamp = tonumber(stamp), doubt = tonumber(doubt), latest = tonumber(latest), server = was}
  -- Times that far ahead were written before the clock was put back.
  if not head or math.max(head.stamp, head.doubt, head.latest) > now + 2 * LONGEST_LEASE then
    if redis.pcall('MGET', key, registryKey).err then
      return nil
    end
    head = {stamp = 0, doubt = 0, latest = 0, server = server or '000000000000'}
    head.doubt = now + LONGEST_LEASE -- rule: new-registry-is-in-doubt
    force(registryKey, spell(head), life)
  elseif server and server ~= head.server then
    head.server = server
    head.doubt = now + LONGEST_LEASE -- rule: new-server-is-in-doubt
  end
  redis.call('PEXPIRE', registryKey, life) -- after this write, a Redis that is out of memory allows SETRANGE
  return head
end

local function saveHead(head)
  redis.call('SETRANGE', registryKey, 0, spell(head))
end

-- anyCache is an entry for the list of strict caches. It stands for those that a lost list may have had.
local function anyCache()
  return '****' .. digits(now + LONGEST_LEASE) .. ','
end


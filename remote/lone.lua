-- The usual lone invalidation outranks and outlasts all that its record holds, so nothing of that need be kept. It is done
-- before record.lua makes its functions: Redis collects those in pauses that show in a write's p99.
--
-- Times of the same length compare as text. One of any other length has run out or makes no sense, and may go either way.
if #KEYS == 1 and ARGV[1] ~= '' and ARGV[2] == '0' and ARGV[3] == ARGV[4] and ARGV[3] ~= '0' and ARGV[5] == '' and ARGV[6] == '' then
  local rank, life = ARGV[1], ARGV[3]
  local raw, floor, floorUntil, wroteAt, holdUntil = redis.pcall('GETRANGE', KEYS[1], '0', '255'), '', '', '', ''
  if raw ~= '' then
    floor, floorUntil, wroteAt, holdUntil = string.match(type(raw) == 'string' and raw or '', '^nc1|([%d.]*)|(%d*)|(%d*)||(%d*)|')
  end
  local now = string.sub(micros, 1, -4)
  local ends = string.format('%d', now + life)
  if floor and (#floor < #rank or #floor == #rank and floor <= rank) and floorUntil <= ends and wroteAt <= now and holdUntil <= ends then
    force(KEYS[1], 'nc1|' .. rank .. '|' .. ends .. '|' .. now .. '||' .. ends .. '|||;', life)
    return {wroteAt == now and '' or now, micros}
  end
end

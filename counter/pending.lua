-- ARGV: token, key. Returns which send of the caller Redis has, and then each of the key's sums.
local got = redis.call('HMGET', hash, name, '+' .. ARGV[2], '=' .. ARGV[2])
local me = readMember(got[1]) or {seq = '0', refused = ''}
local out, _, aside = {'ok', me.seq, me.refused, got[2] or '0', got[3] or '0'}, readNote(ARGV[2])
for delta in string.gmatch(aside, '[-%d]+') do
  out[#out + 1] = delta
end
return out

-- ARGV: token, key. Returns the key's two sums, and which send of the caller they include.
local got = redis.call('HMGET', hash, name, '+' .. ARGV[2], '=' .. ARGV[2])
local me = readMember(got[1]) or {seq = '0', refused = ''}
return {'ok', got[2] or '0', got[3] or '0', me.seq, me.refused}

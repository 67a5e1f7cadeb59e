-- Leaves a large result in a Once's record, for the release that follows. Readers do not see it
-- until then, and still get the result of the success before.
--
-- KEYS     the lock, and the record
-- ARGV     token, result
-- Returns  no strings.
-- Repeated after the release, it changes nothing.

--#include holds.lua

probeWrite()
if findHold(ARGV[1]) or findHold(ARGV[1] .. REVOKED) then
  redis.call('HSET', KEYS[2], 'uploader', ARGV[1], 'upload', ARGV[2])
  extendKeyTTL(KEYS[2], redis.call('PTTL', lock) + SUCCESS_LINGER)
end
return {}

-- Makes a hold last at least ttl more. It never creates one.
--
-- KEYS     the lock; optionally its queue and waiters, to record since
-- ARGV     token, ttl in ms; optionally when a mutex was taken, in ms; and for a Resume
--          optionally the ms for which the server must have been up; and optionally the
--          slot that the hold must have
-- Returns  1 if token holds the key, -1 if the server is too young, -2 if the hold has been
--          revoked, and otherwise 0.
-- Repeated it extends the hold again.

-- A mutex that was taken without waiting skips everything below. GT saves a call, and
-- came with REDIS_VERSION_NUM in Redis 7. If it changes nothing, WAIT still needs a write.
if not ARGV[3] and redis.pcall('GET', KEYS[1]) == ARGV[1] then
  if redis.REDIS_VERSION_NUM and redis.call('PEXPIRE', KEYS[1], ARGV[2], 'GT') == 1 then
    return 1
  end
  return redis.call('PEXPIRE', KEYS[1], string.format('%.0f', math.max(tonumber(ARGV[2]), redis.call('PTTL', KEYS[1]))))
end

--#include holds.lua
--#include since.lua
--#include guard.lua

local token, ttl = ARGV[1], tonumber(ARGV[2])
if ARGV[4] and findHold(token) and tooYoung(tonumber(ARGV[4])) then
  return -1
elseif ARGV[5] and findHold(token) and slotOf(select(3, findHold(token)) or '') ~= ARGV[5] then
  probeWrite()
  return 0 -- a failover has undone the claim, so someone else may have had the slot
elseif not extendHold(token, ttl) then
  probeWrite()
  if select(2, findHold(token)) == 0 then
    return redis.error_reply('DAMAGED the value of this hold has been overwritten')
  end
  return findHold(token .. REVOKED) and -2 or 0
end
if KEYS[3] then
  if redis.call('EXISTS', KEYS[2]) == 0 then
    redis.call('DEL', KEYS[3]) -- or the entries of dead waiters would be kept with it
  end
  recordSince(token, tonumber(ARGV[3]), ttl)
end
return 1

-- Reads and extends the holds on the lock key, KEYS[1]. docs/storage.md describes the format,
-- and docs/internals.md has the rules that every script keeps.
--#include basics.lua

local lock, PROBE = KEYS[1], 'redislock:probe'

-- Follows the token of a hold that keeps its key, but can no longer be renewed.
local REVOKED = '#revoked'

-- held is the kind of lock at the key, 'foreign' for other data, or false if it is free.
-- storedType is the key's Redis type. A lock that this script has freed still has one,
-- because its key is deleted last. mutexToken is the value of a mutex, once it is read.
local storedType, held, mutexToken = redis.call('TYPE', lock).ok, false, false
if storedType == 'string' then
  held = 'mutex'
elseif storedType ~= 'none' then
  held = storedType == 'hash' and redis.call('HGET', lock, KIND) or 'foreign'
end

local function getMutexToken()
  mutexToken = held == 'mutex' and (mutexToken or redis.call('GET', lock))
  return mutexToken
end

local function isHash()
  return held and held ~= 'mutex' and held ~= 'foreign'
end

-- Splits a stored value into the time that it starts with, and the rest. It returns
-- nothing if the value is damaged.
local function splitTime(value)
  local _, space, time = string.find(value, '^(%d+) ')
  if time then
    return tonumber(time), string.sub(value, space + 1)
  end
end

-- The slot that ends a hold's value, as digits, or nil. Users' text has no '&'.
local function slotOf(rest)
  return string.match(rest, '&slot=(%d+)$', -10)
end

-- Whether token holds the key. If a hash has its field, expired or not, this also returns
-- the hold's expiry, or 0 if it is damaged, and the rest of its value.
local function findHold(token)
  if not isHash() then
    return getMutexToken() == token
  end
  local value = redis.call('HGET', lock, token)
  if not value then
    return false
  end
  local expiry, rest = splitTime(value)
  return (expiry or 0) > now(), expiry or 0, rest or ''
end

-- Makes a write that changes nothing, and fails if the server refuses it. That has two uses:
--
--   - It proves that the server is a primary. After a failover a connection can still lead
--     to a replica that lags, which must not tell a holder that its token is gone.
--   - A server whose memory is full lets a script go on once it has deleted something.
local probed = false
local function probeWrite()
  if probed then
    return
  elseif KEYS[3] or storedType == 'hash' or storedType == 'none' then
    redis.call('HDEL', KEYS[3] or lock, PROBE)
  else
    redis.pcall('HDEL', lock, PROBE) -- WRONGTYPE, but it counts as a deletion
    redis.call('SET', lock, '', 'NX', 'PX', '1')
  end
  probed = true
end

-- Keeps a key for at least ttl. It writes even when nothing changes, because WAIT counts
-- only writes.
--
-- It must follow the HSET that it covers. PEXPIRE can delete a key whose time is almost
-- up, and a later HSET would bring that back without an expiry.
local function extendKeyTTL(key, ttl)
  redis.call('PEXPIRE', key, digits(math.max(ttl, redis.call('PTTL', key))))
end

-- Makes token's hold last at least ttl, and returns whether it has one. It never shortens
-- a hold, so a request that arrives late cannot undo a longer extension.
local function extendHold(token, ttl)
  local found, expiry, rest = findHold(token)
  if found then
    if expiry then
      probeWrite()
      redis.call('HSET', lock, token, digits(math.max(expiry, now() + ttl)) .. ' ' .. rest)
    end
    extendKeyTTL(lock, ttl)
  end
  return found
end

-- Says which holds may share a key, and adds and removes them. Needs sweep.lua.

local function hasOwner(kind)
  return string.sub(kind, 1, 10) == 'reentrant:'
end

-- A later release may have more kinds. What is not understood admits nobody.
local function isKnown(kind)
  return kind == 'mutex' or kind == 'shared' or kind == 'reentrant' or hasOwner(kind) or semaphoreRequest(kind) ~= nil
end

-- Whether a hold of this kind fits beside the present ones. termsOf in
-- internal/format/notes.go repeats this for the deadlock detector.
local function fits(kind)
  if not isHash() then
    return not held
  end
  local limit, weight = semaphoreRequest(kind)
  local lowest, extra = semaphoreState(held)
  if limit and lowest then
    return holderCount() + extra + weight <= tonumber(lowerLimit(lowest, limit))
  end
  return kind == held and (kind == 'shared' or hasOwner(kind))
end

-- Like fits, but it does not count holds that have expired or left.
local function admits(kind)
  local lowest, extra = semaphoreState(held)
  if lowest then
    local limit = semaphoreRequest(kind)
    local recountMayHelp = limit and (extra > 0 or tonumber(lowest) < tonumber(limit)) and not fits(kind)
    sweep(recountMayHelp and SWEEP_BUDGET)
  elseif isHash() and isKnown(held) then
    sweep()
  end
  return fits(kind)
end

-- One SET replaces whatever is stored, so the key is never free in between.
local function writeMutex(token, ttl)
  redis.call('SET', lock, token, 'PX', digits(ttl))
  storedType, held, mutexToken = 'string', 'mutex', token
end

-- Adds a field to the hash, and in the same write gives the key the kind that it then has.
local function writeHold(token, kind, rest, ttl)
  local expiry = now() + ttl
  local sweepValue = held and redis.call('HGET', lock, SWEEP) or ''
  if semaphoreRequest(kind) or semaphoreState(kind) then
    kind = countIn(held, rest)
    local counted, upcoming
    if string.find(sweepValue, '.', 1, true) then
      counted, upcoming = loadRecount(sweepValue)
    end
    if counted then
      saveRecount(sweepValue, countIn(counted, rest), upcoming)
    elseif not KEYS[3] then
      sweepValue = string.match(sweepValue, '^%d*') -- the pass starts again, since its count would miss this hold
    end
  end
  if (tonumber(sweepValue) or math.huge) > expiry then
    sweepValue = digits(expiry)
  end
  redis.call('HSET', lock, KIND, kind, SWEEP, sweepValue, token, digits(expiry) .. ' ' .. rest)
  if held then
    extendKeyTTL(lock, ttl)
  else
    redis.call('PEXPIRE', lock, digits(ttl))
  end
  if held and KEYS[3] and holderCount() > FEW_HOLDS then
    redis.call('HSET', KEYS[3], 'redislock:changed', '0 ' .. redis.sha1hex(token)) -- see fingerprint.lua
    extendKeyTTL(KEYS[3], QUEUE_ENTRY_TTL)
  end
  storedType, held = 'hash', kind
end

local function describeTerms(limit, weight)
  return 'n=' .. limit .. '&w=' .. digits(weight) .. '&'
end

-- Gives the key's limit to the holds that have none, before it is lowered. Those that one
-- script cannot reach keep the lower limit in force for as long as they last.
local function recordLimit(limit)
  scanHash(lock, '0', SWEEP_BUDGET, function(token, expiry, rest)
    local taken, holder = splitTime(rest or '')
    if taken and not holdTerms(rest) then
      redis.call('HSET', lock, token, digits(expiry) .. ' ' .. digits(taken) .. ' ' .. describeTerms(limit, 1) .. holder)
    end
  end)
end

-- Gives token a hold that lasts at least ttl. The kind must have been admitted, unless token
-- has a hold already. Every new holder comes in here, or through shortcut.lua or a plain SET NX.
-- renameHold and downgrade.lua write holds too, but only in place of one that they remove.
--
-- It returns false if a hash has to replace a freed mutex on a Cluster slot that is migrating.
-- Once that key is deleted it belongs to the other node, where the caller has to ask for it.
local function grant(token, kind, holder, ttl)
  if extendHold(token, ttl) then
    return true
  elseif kind == 'mutex' then
    writeMutex(token, ttl)
    return true
  elseif storedType == 'string' then
    redis.call('DEL', lock)
    storedType = 'none'
    if type(redis.pcall('EXISTS', lock)) == 'table' then
      return false
    end
  end
  local limit, weight = semaphoreRequest(kind)
  if limit then
    local lowest = semaphoreState(held)
    if lowest and lowerLimit(lowest, limit) ~= lowest then
      recordLimit(lowest)
    end
    holder = describeTerms(limit, weight) .. holder
  end
  writeHold(token, kind, digits(now()) .. ' ' .. holder, ttl)
  return true
end

-- Removes token's hold, and returns whether it had one.
local function removeHold(token)
  local found, expiry, rest = findHold(token)
  if expiry then
    deleteHold(token, rest)
    swept = false
  elseif found then
    held, mutexToken = false, false
  end
  return found or expiry == 0
end

-- Moves token's hold to the token successor, for ttl, and returns whether it had one. The
-- new hold is written before the old one goes, so a failure in between frees nothing.
local function renameHold(token, successor, ttl)
  local found, expiry, rest = findHold(token)
  if found then
    probeWrite()
    if expiry then
      writeHold(successor, held, rest, ttl)
      removeHold(token)
    else
      writeMutex(successor, ttl)
    end
  end
  return found
end

-- Deletes the key of a lock that has been freed. This is the last that a script does with
-- that key: on a Cluster slot that is migrating, any call on a missing key fails.
local function deleteIfFree()
  if not held and storedType ~= 'none' then
    redis.call('DEL', lock)
  end
end

-- Whether the key records that a Once has succeeded. Another program's value does not,
-- whatever it ends in.
local function isDone()
  return held == 'mutex' and string.sub(getMutexToken(), -5) == '#done'
    and string.match(mutexToken, '^%x+%-%x+%-%x+%-%x+%-%x+%?host=') ~= nil and string.sub(mutexToken, 37, 37) == '?'
end

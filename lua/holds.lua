-- The holds on the lock key, KEYS[1]. docs/storage.md describes the format.
local lock = KEYS[1]
local KIND, SWEEP = 'redislock:kind', 'redislock:sweep'

-- The server's time in ms, read once so that a script sees a single instant.
local clock
local function now()
  if not clock then
    local time = redis.call('TIME')
    clock = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return clock
end

-- The kind of lock at the key, 'foreign' for other data, or false if it is free.
local held = redis.call('TYPE', lock).ok
if held == 'none' then
  held = false
elseif held == 'string' then
  held = 'mutex'
else
  held = held == 'hash' and redis.call('HGET', lock, KIND) or 'foreign'
end

local function hashed()
  return held and held ~= 'mutex' and held ~= 'foreign'
end

-- Splits a stored value into the deadline it starts with, and the rest.
local function split(value)
  local space = string.find(value, ' ', 1, true)
  return tonumber(string.sub(value, 1, space - 1)), string.sub(value, space + 1)
end

-- Calls visit(token, expiry, rest) for each hold in the hash, expired or not.
local function each(visit)
  local fields = redis.call('HGETALL', lock)
  for i = 1, #fields, 2 do
    if fields[i] ~= KIND and fields[i] ~= SWEEP then
      visit(fields[i], split(fields[i + 1]))
    end
  end
end

-- Whether token holds the key; for a hash, also the hold's expiry and the rest.
local function holds(token)
  if not hashed() then
    return held == 'mutex' and redis.call('GET', lock) == token
  end
  local value = redis.call('HGET', lock, token)
  if not value then
    return false
  end
  local expiry, rest = split(value)
  return expiry > now(), expiry, rest
end

-- Changes a field of the hash. A full server lets a script go on after a deletion.
local function rewrite(field, value)
  redis.call('HDEL', lock, field)
  redis.call('HSET', lock, field, value)
end

-- Keeps the key for at least ttl. It writes even when nothing changes, because
-- WAIT counts only writes.
--
-- Any PEXPIRE must follow the HSET that it covers. It can delete a key whose time
-- is almost up, and a later HSET would bring that back without an expiry.
local function outlast(ttl)
  redis.call('PEXPIRE', lock, math.max(ttl, redis.call('PTTL', lock)))
end

-- Makes token's hold last at least ttl. It never shortens one, so a request
-- that arrives late cannot undo a longer extension.
local function prolong(token, ttl)
  local found, expiry, rest = holds(token)
  if found then
    if expiry then
      rewrite(token, math.max(expiry, now() + ttl) .. ' ' .. rest)
    end
    outlast(ttl)
  end
  return found
end

-- Adding and removing holds. Needs holds.lua.

-- Removes expired holds from the hash. SWEEP is a time before which none can
-- have expired, so most calls do not scan.
local function sweep(force)
  if not force and tonumber(redis.call('HGET', lock, SWEEP) or 0) > now() then
    return
  end
  local first, last
  each(function(token, expiry)
    if expiry <= now() then
      redis.call('HDEL', lock, token)
    else
      first, last = math.min(first or expiry, expiry), math.max(last or expiry, expiry)
    end
  end)
  if first then
    rewrite(SWEEP, first)
    redis.call('PEXPIRE', lock, last - now())
  else
    redis.call('DEL', lock)
    held = false
  end
end

local function holders()
  return redis.call('HLEN', lock) - 2
end

-- Whether a hold of this kind fits beside the present ones. This is all that
-- sets the kinds apart.
local function fits(kind)
  if kind ~= held or kind == 'mutex' or kind == 'reentrant' then
    return not held
  end
  local permits = string.match(kind, '^semaphore:(%d+)$')
  return not permits or holders() < tonumber(permits)
end

local function admits(kind)
  if hashed() and not fits(kind) then
    sweep()
  end
  return fits(kind)
end

-- Adds a hold that was admitted.
local function put(token, kind, holder, ttl)
  if kind == 'mutex' then
    redis.call('SET', lock, token, 'NX', 'PX', ttl)
  else
    local expiry = now() + ttl
    local first = math.min(expiry, tonumber(held and redis.call('HGET', lock, SWEEP) or expiry))
    redis.call('HSET', lock, KIND, kind, SWEEP, first, token, expiry .. ' ' .. now() .. ' ' .. holder)
    outlast(ttl)
  end
  held = kind
end

-- With this few holds left a release scans them, so that the key does not keep
-- the released hold's expiry if their holders die.
local FEW = 16

-- Removes token's hold, and returns what holds(token) did. Its first write is a
-- deletion, which a full server allows.
local function drop(token)
  local found, expiry, rest = holds(token)
  if expiry then
    redis.call('HDEL', lock, token)
    sweep(holders() <= FEW)
  elseif found then
    redis.call('DEL', lock)
    held = false
  end
  return found, expiry, rest
end

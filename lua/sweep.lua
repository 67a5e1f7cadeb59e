-- Removes the holds of a hash that have expired. Needs scan.lua and semaphore.lua.
--
-- SWEEP says when to do that next. A hash that one script can read is swept as soon as a hold
-- may have expired. A larger one is swept in steps, with SWEEP_PAUSE ms between passes. The
-- cursor is then SWEEP's fraction, so SWEEP still reads as a time in the past, and the next step is due.
local SWEEP_BUDGET, SWEEP_PAUSE = 160, 1000

-- Set when a script stopped short to spare the server, and should be sent again.
local unfinished = false

-- A field of the hash that is not a hold, if the sweep met one. It counts as a holder.
local damagedField

local function setKind(kind)
  if kind ~= held then
    redis.call('HSET', lock, KIND, kind)
    held = kind
  end
end

local anyDeleted = false

-- Deletes a hold from the hash, and then takes its weight off.
local function deleteHold(token, rest)
  local deleted = redis.call('HDEL', lock, token) == 1
  anyDeleted = anyDeleted or deleted
  local limit, extra = semaphoreState(held)
  if deleted and extra > 0 then
    local _, weight = holdTerms(rest)
    setKind(semaphoreKind(limit, math.max(0, extra - weight + 1)))
  end
end

-- Gives a semaphore what a whole pass has counted. Holds that left during the pass were
-- counted all the same, so the key's own figures stand where they are the better ones.
local function applyRecount(counted)
  local limit, extra = semaphoreState(held)
  local countedLimit, countedExtra = semaphoreState(counted)
  setKind(semaphoreKind(lowerLimit(limit, countedLimit) == limit and countedLimit or limit, math.min(extra, countedExtra)))
end

local function sweepStep(sweepValue, cursor)
  local fromStart = cursor == '0'
  local counted = semaphoreState(held) and not fromStart and resumeRecount(sweepValue, cursor)
  local counting = semaphoreState(held) and (fromStart or counted)
  local expired, alive, first, last = {}, 0, math.huge, 0
  cursor = scanHash(lock, cursor, SWEEP_BUDGET, function(token, expiry, rest)
    if not expiry then
      damagedField = token
    elseif expiry <= now() then
      expired[token] = rest
    else
      alive, first, last = alive + 1, math.min(first, expiry), math.max(last, expiry)
      counted = counting and countIn(counted, rest)
    end
  end)
  probeWrite()
  for token, rest in pairs(expired) do
    deleteHold(token, rest)
  end
  local sawAll = fromStart and cursor == '0' and not damagedField
  if sawAll and alive == 0 then
    held = false
    return
  elseif sawAll and counted == held and not anyDeleted and (tonumber(sweepValue) or 0) > now() then
    return -- An early recount found nothing to correct. A write would abort the holder's transaction.
  end

  if cursor ~= '0' then
    -- A step that saves no count must not revive one that was saved in this same ms.
    sweepValue = digits(counted and KEYS[3] and now() - 1 or 0) .. '.' .. cursor
    -- One live hold settles whether another kind may enter, but not whether a permit is free.
    unfinished = unfinished or alive == 0 or semaphoreState(held) ~= nil
  elseif sawAll and alive <= SWEEP_BUDGET then
    sweepValue = digits(first)
  elseif holderCount() <= FEW_HOLDS then
    sweepValue, unfinished = '0', unfinished or not damagedField -- the next script sees them all
  else
    sweepValue = digits(now() + SWEEP_PAUSE)
  end
  redis.call('HSET', lock, SWEEP, sweepValue)
  if counted and cursor == '0' then
    applyRecount(counted)
  elseif counted and KEYS[3] then
    saveRecount(sweepValue, counted, holdsAfter(cursor, UPCOMING_HOLDS))
  end
  if sawAll then
    redis.call('PEXPIRE', lock, digits(last - now()))
  end
end

-- Sweeps if SWEEP's time has come, or in any case if there are at most upTo holds. A hash has none
-- if a script failed after removing the last. A script sweeps again only after it has removed a hold.
local swept = false
local function sweep(upTo)
  if swept or not isHash() then
    return
  end
  local sweepValue = redis.call('HGET', lock, SWEEP) or ''
  local time, cursor = string.match(sweepValue, '^(%d*)%.?(%d*)')
  if (tonumber(time) or 0) <= now() or holderCount() <= (upTo or 0) then
    swept = true
    sweepStep(sweepValue, (cursor == '' or holderCount() <= FEW_HOLDS) and '0' or cursor)
  end
end

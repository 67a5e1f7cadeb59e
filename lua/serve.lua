-- Hands the lock to waiters, and tells them. Needs admit.lua, queue.lua and since.lua.

-- Marks a hold that was handed over for longer than its TTL, until its waiter
-- exchanges it for one of the right length.
local CLAIM = '#claim'

-- What acquire.lua and heartbeat.lua reply to a caller that does not have the lock.
local REFUSED, DONE, AGAIN = 0, 2, 3

local function refusal()
  return isDone() and DONE or unfinished and AGAIN or REFUSED
end

-- The ms until the key expires, or 0.
local function timeLeft()
  return held and math.max(0, redis.call('PTTL', lock)) or 0
end

local function extendQueue()
  redis.call('PEXPIRE', queue, digits(QUEUE_ENTRY_TTL))
  extendKeyTTL(waiters, QUEUE_ENTRY_TTL)
end

-- The tickets, and other fields of the waiters' hash, that finish removes.
local leaving = {}

-- Ends a script with its deletions. Each of them can leave its key missing, and on a Cluster
-- slot that is migrating no further call on that key would succeed.
local function finish()
  deleteIfFree()
  local names = {}
  for name in pairs(leaving) do
    names[#names + 1] = name
  end
  if queue and names[1] then
    redis.call('ZREM', queue, unpack(names))
    redis.call('HDEL', waiters, unpack(names))
  end
end

-- Publishes to a Locker, and returns how many listen, or -1 if Redis would not. A
-- route that is a hash tag names a sharded channel.
local function publish(locker, route, message)
  local channel, sharded = 'redislock:' .. locker, string.sub(route or '', 1, 1) == '{'
  local count = redis.pcall(sharded and 'SPUBLISH' or 'PUBLISH', sharded and channel .. route or channel, message)
  if type(count) == 'number' then
    return count
  elseif sharded then
    redis.pcall('PUBLISH', channel, message)
  end
  return -1
end

-- Whether a waiter that was known to listen no longer does, as when it was killed.
-- This asks with an empty message. The count for the real one would come too late:
-- a subscriber on a replica is not counted, yet would hear that it has the lock.
local listeners = {}
local function hasHungUp(ticket, route)
  if not route or route ~= 'direct' and string.sub(route, 1, 1) ~= '{' then
    return false
  end
  local locker = lockerOf(ticket)
  listeners[locker] = listeners[locker] or publish(locker, route, '')
  return listeners[locker] == 0
end

-- What a script may still spend on the queue, so that it is over in a few ms.
local budget, HAND_OVER_COST = 256, 3

-- How many tickets at the head of the queue are leaving.
local passed = 0

-- Returns the first ticket that is own or alive, with the latter's entry. Dead ones ahead of
-- it leave. When the budget runs out it returns a dead one.
local function firstWaiter(own)
  while queue do
    local index = digits(passed)
    local ticket = redis.call('ZRANGE', queue, index, index)[1]
    if not ticket or ticket == own then
      return ticket
    elseif not leaving[ticket] then
      local entry, size = liveEntry(ticket)
      budget = budget - costOf(size)
      if entry then
        return ticket, entry
      elseif budget <= 0 then
        unfinished = true
        return ticket
      end
    end
    leaving[ticket], passed = true, passed + 1
  end
end

-- Gives the lock to a waiter that has been admitted, and returns whether that was possible.
-- The hold ends when the waiter's entry would have. So the waiter can count on it without
-- asking, and a row of dead waiters costs no more time than one.
local function handOver(entry)
  local token, kind, ttl = entry[TOKEN], entry[ENTRY_KIND], entry[DEADLINE] - now()
  probeWrite()
  if not grant(token, kind, entry[HOLDER], ttl) then
    return false
  end
  local made = kind == 'mutex' and tokenTime(token)
  if made and math.abs(now() - made) > SINCE_TOLERANCE then
    recordSince(token, now(), ttl)
    leaving[SINCE] = nil
  end
  return true
end

-- Serves the waiters at the head of the queue for as long as they fit. Returns true if
-- nobody is left ahead of the ticket own, or without one if nobody is left at all.
local function serve(own)
  while true do
    local ticket, entry = firstWaiter(own)
    if not ticket or ticket == own then
      return true
    elseif not entry then
      return false
    end
    local kind, order = entry[ENTRY_KIND], entry[ORDER]
    -- Formats 2 and 3 stored 'weighted' in place of 'fifo' for a weight over 1.
    local handsOver = (order == 'fifo' or order == 'weighted' or order == 'polling') and isKnown(kind)
    -- A waiter may have its hold already, if a script failed halfway through the hand-over.
    if not admits(kind) and not (handsOver and findHold(entry[TOKEN])) then
      return false
    end
    local alive = budget <= 0 or not hasHungUp(ticket, entry[ROUTE])
    if budget <= 0 or alive and handsOver and not handOver(entry) then
      unfinished = true
      publish(lockerOf(ticket), entry[ROUTE], ticket) -- it asks, and so carries on from here
      return false
    end
    leaving[ticket], passed = true, passed + 1
    if alive then
      publish(lockerOf(ticket), entry[ROUTE], handsOver and ticket .. ' ' .. entry[SENT] or ticket)
      if kind == 'mutex' or not handsOver and kind ~= 'shared' then
        return false
      end
      budget = budget - HAND_OVER_COST
    end
  end
end

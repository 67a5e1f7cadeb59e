-- Takes a hold, or a place in the queue.
--
-- KEYS     the lock; optionally its queue and waiters
-- ARGV     token, ttl in ms, kind, holder, ticket,
--          when the request was sent, by the caller's clock; or 0 for do not queue,
--          order ('fifo', 'polling', or 'race' where waiters are only woken),
--          route (how the caller is known to listen, or ''),
--          the place that the ticket had, or 0 (with 'race', not 0 if it was woken),
--          the ms for which the server must have been up, or 0,
--          1 for a Once, which does not queue behind a finished job,
--          1 for a mutex whose token is too old to tell when it is taken,
--          and the priority
-- Returns  1 if token holds the key, and -1 if the server is too young. Otherwise
--          { REFUSED, DONE or AGAIN; for the first waiter the ms until the key expires;
--          the ticket's place; with 'race' a number for who is in the way;
--          with 'polling' 1 if someone who does not poll is queued }.
-- Repeated it finds its own token or place, and extends it.

--#include engine.lua
--#include guard.lua

local token, ttl, kind, holder = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local ticket, sent, order, route = ARGV[5], ARGV[6], ARGV[7], ARGV[8]
local oldPlace, minUptime, once = ARGV[9], tonumber(ARGV[10]), ARGV[11] == '1'
local ordered, mustClaim = order ~= 'race', ttl < QUEUE_ENTRY_TTL

local priority = tonumber(ARGV[13])

-- Returns the place behind every waiter of this priority or a higher one. Places follow the
-- clock in microseconds, so they stay in order when a queue is lost and rebuilt. Each priority
-- over 0 has a band of its own, three years wide and below zero.
local function nextPlace()
  local earliest, latest = now() * 1000 + 1, '+inf' -- miniredis cannot read a round number back
  if priority > 0 then
    earliest = earliest - 5 * 10 ^ 15 - priority * 10 ^ 14
    latest = digits(earliest + 10 ^ 13)
  end
  local last = redis.call('ZRANGE', queue, latest, digits(earliest), 'BYSCORE', 'REV', 'LIMIT', '0', '1', 'WITHSCORES')[2]
  return last and tonumber(last) + 1 or earliest
end

local function isFirst()
  if mustClaim and removeHold(token .. CLAIM) then
    sweep(FEW_HOLDS)
    return true
  elseif held == kind and hasOwner(kind) and admits(kind) and held then
    return true -- an owner that queued behind those who wait for it would wait for ever
  elseif not ordered then
    -- Only readers yield, since a stream of them would keep a writer out for ever. One that
    -- was woken has been ahead of that writer.
    local waiting, entry = firstWaiter(ticket)
    return kind ~= 'shared' or oldPlace ~= '0' or not waiting or waiting == ticket or entry ~= nil and entry[ENTRY_KIND] == 'shared'
  end
  -- A waiter that was passed over, or whose queue was lost, gets its place back. One with a
  -- priority takes its place now, because it may be ahead of all the others.
  if queue and (oldPlace ~= '0' or priority > 0 and sent ~= '0') and not redis.call('ZSCORE', queue, ticket) then
    redis.call('ZADD', queue, oldPlace ~= '0' and oldPlace or digits(nextPlace()), ticket)
    extendQueue()
  end
  return serve(ticket)
end

local function enqueue()
  local entry = { digits(now() + QUEUE_ENTRY_TTL), sent, order, mustClaim and token .. CLAIM or token, kind, holder }
  entry[PRIORITY] = priority > 0 and ARGV[13] or nil
  local isNew = redis.call('HSET', waiters, ticket, joinEntry(entry, route)) == 1
  local place = not (isNew and oldPlace == '0' and priority == 0) and tonumber(redis.call('ZSCORE', queue, ticket) or '')
  if not place then
    place = nextPlace()
    redis.call('ZADD', queue, digits(place), ticket)
  end
  extendQueue()
  return place
end

-- The same on every node where the same rival is in the way.
local function rival()
  local name = getMutexToken() or held or 'queue'
  if held == 'reentrant' then
    scanHash(lock, '0', FEW_HOLDS, function(holding) name = holding end)
  end
  return tonumber(string.sub(redis.sha1hex(name), 1, 7), 16)
end

-- Whether a waiter near the front of the queue is one that does not poll.
local function othersQueue()
  for _, waiting in ipairs(redis.call('ZRANGE', queue, digits(passed), digits(passed + 63))) do
    local entry, size = liveEntry(waiting)
    if entry and entry[ORDER] ~= 'polling' and not leaving[waiting] then
      return true
    end
    budget = budget - costOf(size)
    if budget <= 0 then
      break
    end
  end
  return false
end

-- The restart guard applies to a hold that token has already, too. That may have been handed
-- over by a script that knew nothing of the guard, or come back from an old snapshot.
local owned = findHold(token)
-- A revoked reader must not get its token back, as one on a Redlock would try to.
local first = not owned and not (isHash() and findHold(token .. REVOKED)) and isFirst()
local admitted = owned or first and admits(kind)
local young = admitted and tooYoung(minUptime)
if damagedField and not admitted then
  return redis.error_reply('DAMAGED the lock has a field that is not a hold; ForceUnlock clears it')
end
local granted = admitted and not young and grant(token, kind, holder, ttl)

local place = 0
if queue and not admitted and sent ~= '0' and not (once and isDone()) then
  place = enqueue()
elseif queue then
  if ticket ~= '' then
    leaving[ticket] = true
  end
  if granted and ARGV[12] == '1' then
    recordSince(token, now(), ttl)
  end
  if ordered and (granted and kind ~= 'mutex' or not admitted and ticket ~= '') then
    serve() -- those behind may fit too, or have been held back by this waiter
  end
end
if not granted and place == 0 then
  probeWrite()
end

local reply = granted and 1 or young and -1 or {
  refusal(), first and timeLeft() or 0, place, ordered and 0 or rival(), queue and order == 'polling' and othersQueue() and 1 or 0,
}
finish()
return reply

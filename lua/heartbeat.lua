-- Keeps the places of one Locker's waiters, and serves the queue if the key came
-- free without a release.
--
-- KEYS     the lock; optionally its queue and waiters
-- ARGV     the Locker's UUID, and when it was sent and the route as for acquire.lua,
--          1 if it has more waiters than are named here,
--          how far into the queue to look for its first waiter,
--          and the numbers of the tickets
-- Returns  { REFUSED, DONE or AGAIN; if it is first, the ms until the key expires;
--          how many listen on the route, or -1 if Redis would not publish;
--          how many are ahead of it; the place of the first of them;
--          and the numbers of the tickets that should ask again }.
-- Repeated it extends the same places. It never makes one.

--#include engine.lua

local locker, sent, route, hasMore, depth = ARGV[1], ARGV[2], ARGV[3], ARGV[4] == '1', tonumber(ARGV[5])
local FIRST_TICKET = 6

-- Entries name a route only once it is seen to reach the Locker from here. Behind a
-- proxy the count may always be 0, and every waiter would be taken for dead.
local listening = route ~= '' and publish(locker, route, '') or 0
listeners[locker] = route ~= '' and listening or nil

-- Entries with long descriptions are slow to rewrite. Those beyond this budget share the
-- Locker's deadline, like the waiters that it does not name.
local refreshBudget = 384

-- Rewrites a waiter's entry and returns its kind, unless the entry is missing or damaged.
local function refresh(ticket, deadline)
  local text = redis.call('HGET', waiters, ticket) or ''
  local entry = splitEntry(text)
  refreshBudget = refreshBudget - costOf(#text)
  if entry[HOLDER] then
    entry[DEADLINE], entry[SENT] = deadline, sent
    redis.call('HSET', waiters, ticket, joinEntry(entry, listening > 0 and route or ''))
    return entry[ENTRY_KIND]
  end
end

probeWrite()
local queuedKind, ahead, firstPlace = {}, 0, 0
if queue then
  local deadline = digits(now() + QUEUE_ENTRY_TTL)
  for i = FIRST_TICKET, #ARGV do
    local ticket = locker .. ':' .. ARGV[i]
    local isQueued = redis.call('ZSCORE', queue, ticket)
    if isQueued and refreshBudget > 0 then
      queuedKind[ticket] = refresh(ticket, deadline)
    elseif isQueued then
      queuedKind[ticket], hasMore = 'unread', true
    end
  end
  if hasMore then
    redis.call('HSET', waiters, locker, '0 ' .. deadline)
  elseif redis.call('HGET', waiters, locker) then
    redis.call('HSET', waiters, locker, '0 0')
    leaving[locker] = true
  end
  extendQueue()
  serve()

  local front = redis.call('ZRANGE', queue, digits(passed), digits(passed + depth - 1), 'WITHSCORES')
  firstPlace = tonumber(front[2]) or 0
  while front[2 * ahead + 1] and lockerOf(front[2 * ahead + 1]) ~= locker do
    ahead = ahead + 1
  end
end

-- A waiter asks again if it is no longer queued, or if its owner has taken the lock meanwhile.
local reply = { refusal(), ahead == 0 and timeLeft() or 0, listening, ahead, firstPlace }
for i = FIRST_TICKET, #ARGV do
  local ticket = locker .. ':' .. ARGV[i]
  local kind = queuedKind[ticket]
  if not kind or leaving[ticket] or kind == held and hasOwner(kind) then
    reply[#reply + 1] = tonumber(ARGV[i])
  end
end
finish()
return reply

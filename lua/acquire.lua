-- Takes a hold, or a place in the queue.
--
-- KEYS     the lock; optionally its queue and waiters
-- ARGV     token, ttl in ms, kind, holder, ticket,
--          try (counts a waiter's requests; 0 means do not queue),
--          order ('fifo', or 'race' where waiters are only woken)
-- Returns  1 if token holds the key. Otherwise 0, or to the first waiter minus
--          the ms until the key expires.
-- Repeated it finds its own token or place, and prolongs it.

--#include holds.lua
--#include admit.lua
--#include queue.lua

local token, ttl, kind, holder = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local ticket, try, order = ARGV[5], ARGV[6], ARGV[7]
local fifo, short = order == 'fifo', ttl < PATIENCE

local granted, first = prolong(token, ttl), false
if not granted then
  local claimed = short and drop(token .. CLAIM)
  -- An owner that queued behind those who wait for it would wait for ever.
  local reenters = held == kind and string.sub(kind, 1, 10) == 'reentrant:'
  if reenters then
    sweep()
    reenters = held
  end
  if claimed or reenters then
    first = true
  elseif fifo then
    first = serve(ticket)
  else
    -- Only readers yield, since a stream of them would keep a writer out for ever.
    local _, _, _, _, _, waiting = head()
    first = kind ~= 'shared' or not waiting or waiting == 'shared'
  end
  granted = first and admits(kind)
  if granted then
    put(token, kind, holder, ttl)
  end
end

if granted or try == '0' then
  leave(ticket)
  if fifo then
    serve() -- those behind may fit too, or have been held back by this waiter
  end
elseif queue then
  stay(ticket, table.concat({ try, order, short and token .. CLAIM or token, kind, holder }, ' '))
end

if granted then
  return 1
end
return first and -math.max(0, redis.call('PTTL', lock)) or 0

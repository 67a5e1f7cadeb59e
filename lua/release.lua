-- Gives up a hold and a place in the queue, and serves the next waiters.
--
-- KEYS     the lock; optionally its queue and waiters
-- ARGV     token; optionally its ticket, and the ms for which the key stays held
-- Returns  1 if token held the key, otherwise 0.
-- Repeated it returns 0 and changes no hold.

-- A mutex that nobody waits for skips everything below.
if not ARGV[3] and not (KEYS[2] and redis.call('EXISTS', KEYS[2]) == 1)
    and redis.pcall('GET', KEYS[1]) == ARGV[1] then
  return redis.call('DEL', KEYS[1])
end

--#include holds.lua
--#include admit.lua
--#include queue.lua

local token, ticket, keep = ARGV[1], ARGV[2], tonumber(ARGV[3] or 0)
local kind = held
local found, _, rest = drop(token)
if not found then
  drop(token .. CLAIM)
elseif keep > 0 then
  -- Under another name, so that a late renewal cannot prolong it.
  local _, holder = split(rest or '0 ')
  put(token .. '#kept', kind, holder, keep)
end
if ticket then
  leave(ticket)
end
serve()
return found and 1 or 0

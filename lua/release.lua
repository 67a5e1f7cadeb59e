-- Gives up a hold and a place in the queue, and serves the next waiters.
--
-- KEYS     the lock; optionally its queue and waiters; and optionally where a Once records
--          its success
-- ARGV     token; optionally its ticket; and optionally the ms for which the key stays
--          held, the suffix of the token that holds it ('#kept' or '#done'), and 1 to
--          write in any case, so that a WAIT which follows means something;
--          and optionally the result of a Once
-- Returns  1 if token held the key, 2 if it did and its result is stored too, and otherwise 0.
-- Repeated it changes no hold, and returns 0 unless the key stays held for token, or the
--          record has its success.

--#include shortcut.lua
--#include engine.lua
--#include success.lua

local token, ticket, keep, mustWrite = ARGV[1], ARGV[2] or '', tonumber(ARGV[3] or 0), ARGV[5] == '1'
local successor = keep > 0 and token .. ARGV[4]

-- One message for each Locker, which tells all of its waiters. Those further back
-- than this learn by their next heartbeat.
local function announceDone()
  local told, left = {}, 1024
  for _, waiting in ipairs(redis.call('ZRANGE', queue, digits(passed), digits(passed + 1023))) do
    local locker = lockerOf(waiting)
    if left > 0 and not told[locker] and not leaving[waiting] then
      local entry, size = liveEntry(waiting)
      left = left - costOf(size)
      told[locker] = entry and publish(locker, entry[ROUTE], waiting .. ' done')
    end
  end
end

-- A hold that was revoked has kept others out all the same, so its work counts in full.
local wasMutex, revoked = held == 'mutex', token .. REVOKED
if successor and ARGV[4] == '#done' and (findHold(token) or findHold(revoked)) then
  keep = recordSuccess(token, keep, ARGV[6])
end
local removed = successor and (renameHold(token, successor, keep) or renameHold(revoked, successor, keep)) or removeHold(token)
removed = removeHold(revoked) or removed
local claimRemoved = not removed and removeHold(token .. CLAIM)
if not removed then
  probeWrite()
end

-- Returns whether nobody is left in the queue.
local function passOn()
  if held and (removed or isKnown(held) or semaphoreState(held)) then
    sweep(FEW_HOLDS) -- or the key would keep this hold's expiry, if the other holders die
  end
  if not queue then
    return false
  end
  local kept = removed and successor
  if wasMutex and not kept and (removed or claimRemoved) then
    leaving[SINCE] = true
  end
  if ticket ~= '' then
    leaving[ticket] = true
  end
  if mustWrite then
    probeWrite()
    redis.call('HSET', waiters, PROBE, '0 ')
    leaving[PROBE] = true
  end
  local emptied = serve()
  if not emptied and kept and isDone() then
    announceDone()
  end
  if wasMutex and kept and redis.call('HGET', waiters, SINCE) then -- it stays for as long as the key does
    redis.call('PEXPIRE', waiters, digits(emptied and keep or math.max(keep, QUEUE_ENTRY_TTL)))
  end
  return emptied
end

-- The key is freed even if the queue cannot be served, as when it is damaged.
local served, emptied = pcall(passOn)
local reply = recordedAs(token) or (removed or successor and findHold(successor)) and 1 or 0
if served and emptied and held ~= 'mutex' and (not isHash() or holderCount() <= FEW_HOLDS) then
  deleteIfFree()
  redis.call('DEL', queue, waiters) -- with no waiter, what is left there is nobody's
  return reply
end
finish()
if not served then
  error(emptied, 0)
end
return reply

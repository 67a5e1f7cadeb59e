-- Gives a hold of a semaphore the lowest number that no other hold has. The number ends the
-- hold's value, as '&slot=N', so whatever renews, renames or removes the hold does the same to it.
--
-- KEYS     the lock
-- ARGV     token
-- Returns  strings: the number; 'crowded' if there are too many holds to read; or none if token
--          does not hold the key.
-- Repeated it returns the same number.

--#include holds.lua
--#include scan.lua

-- Enough for 2,048 holds whose descriptions come to 1 MiB.
local SLOT_BUDGET = 3400

local function claimLowest()
  local taken, expired = {}, {}
  local cursor = scanHash(lock, '0', SLOT_BUDGET, function(other, expiry, rest)
    local slot = rest and tonumber(slotOf(rest) or '')
    if slot then
      (expiry > now() and taken or expired)[slot] = other
    end
  end)
  if cursor ~= '0' then
    return nil
  end
  local slot = 0
  while taken[slot] do
    slot = slot + 1
  end
  if expired[slot] then
    redis.call('HDEL', lock, expired[slot]) -- or a clock that goes back would revive it
  end
  return digits(slot)
end

local token = ARGV[1]
probeWrite()
local found, expiry, rest = findHold(token)
if not (found and expiry) then
  return {}
end
local slot = slotOf(rest)
if not slot then
  slot = claimLowest()
  if not slot then
    return { 'crowded' }
  end
  rest = rest .. '&slot=' .. slot
end
redis.call('HSET', lock, token, digits(expiry) .. ' ' .. rest) -- when repeated too, since WAIT needs a write
return { slot }

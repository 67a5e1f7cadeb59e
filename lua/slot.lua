-- Gives a hold of a semaphore the lowest number that no other hold has. The number ends the
-- hold's value, as '&slot=N', so whatever renews, renames or removes the hold does the same to it.
--
-- KEYS     the lock
-- ARGV     token
-- Returns  strings: the number; 'crowded' if there are too many holds to read; or none if token
--          does not hold the key.
-- Repeated it returns the same number.

--#include holds.lua

-- Enough for 2,048 holds whose descriptions come to 1 MiB.
local MAX_FIELDS, MAX_BYTES = 2048 + 2, 1280 * 1024

-- This reads every hold, so it does less for each than scanHash would, and in larger pages.
local function lowestFree()
  if redis.call('HLEN', lock) > MAX_FIELDS then
    return nil
  end
  local taken, expired, cursor, bytes, time = {}, {}, '0', 0, now()
  repeat
    local page = redis.call('HSCAN', lock, cursor, 'COUNT', '64')
    local fields = page[2]
    for i = 2, #fields, 2 do
      local value = fields[i]
      local slot, expiry = slotOf(value), string.match(value, '^%d+')
      if slot and expiry then
        (tonumber(expiry) > time and taken or expired)[tonumber(slot)] = fields[i - 1]
      end
      bytes = bytes + #value
    end
    if bytes > MAX_BYTES then
      return nil
    end
    cursor = page[1]
  until cursor == '0'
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
  slot = lowestFree()
  if not slot then
    return { 'crowded' }
  end
  rest = rest .. '&slot=' .. slot
end
redis.call('HSET', lock, token, digits(expiry) .. ' ' .. rest) -- when repeated too, since WAIT needs a write
return { slot }

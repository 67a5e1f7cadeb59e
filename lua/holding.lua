-- Says whether a token holds the key, for a transaction that is watching it. It must not
-- change the key, since that would abort the transaction.
--
-- KEYS     the lock
-- ARGV     token
-- Returns  1 if token holds the key, 0 if it does not, or in words why it may never write.
--          On a replica it fails.
-- Repeated it gives the same answer.

--#include holds.lua

-- Whether someone else holds the key too, as another process with the same owner may. A hold
-- that was unlocked and is only kept, for its minimum or for a job that is done, has no holder.
local function hasOtherHolder()
  local cursor = '0'
  repeat
    local page = redis.call('HSCAN', lock, cursor)
    for i = 1, #page[2], 2 do
      local token, expiry = page[2][i], splitTime(page[2][i + 1])
      if token ~= ARGV[1] and (expiry or 0) > now() and not (string.find(token, '#kept$') or string.find(token, '#done$')) then
        return true
      end
    end
    cursor = page[1]
  until cursor == '0'
end

probeWrite()
if not findHold(ARGV[1]) then
  return 0
elseif held == 'shared' then
  return 'another lease with this token has downgraded the lock'
elseif string.find(held, '^reentrant:') and hasOtherHolder() then
  return 'another lease holds the lock too, for the same owner'
end
return 1

-- Describes a lock. It writes nothing.
--
-- KEYS     the lock; optionally its queue and waiters
-- Returns  strings: the kind ('' if free) and the number waiting, then for each
--          hold its token, ms left (-1 for ever), when it was taken, and holder.

--#include holds.lua

local waiting = 0
for _, entry in ipairs(KEYS[3] and redis.call('HVALS', KEYS[3]) or {}) do
  if split(entry) > now() then
    waiting = waiting + 1
  end
end

local reply = { held or '', tostring(waiting) }
local function report(token, left, since, holder)
  for _, field in ipairs({ token, left, since, holder }) do
    reply[#reply + 1] = tostring(field)
  end
end

if hashed() then
  each(function(token, expiry, rest)
    if expiry > now() then
      report(token, expiry - now(), split(rest))
    end
  end)
elseif held then
  local left = redis.call('PTTL', lock)
  -- Nobody's lock lacks an expiry or has a token this long.
  if held == 'mutex' and left >= 0 and redis.call('STRLEN', lock) <= 65536 then
    report(redis.call('GET', lock), left, 0, '')
  else
    reply[1] = 'foreign'
    report('', left, 0, '')
  end
end
return reply

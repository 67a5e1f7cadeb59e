-- Reads the holds of a hash a page at a time, so that no script's work grows with their
-- number. Needs holds.lua.

local function holderCount()
  return redis.call('HLEN', lock) - 2
end

-- What reading one hold or waiter costs. Its description can be up to 48 KiB long.
local function costOf(bytes)
  return 1 + math.floor(bytes / 1024)
end

-- Calls visit(token, expiry, rest) for the holds in key from cursor on, expired or not, until it
-- has spent budget. For a damaged hold, expiry is nil. It returns the next cursor, which is
-- '0' at the end, and what is left of the budget.
local function scanHash(key, cursor, budget, visit)
  repeat
    local isSmall = cursor == '0' and redis.call('HLEN', key) <= FEW_HOLDS + 2
    local page = isSmall and { '0', redis.call('HGETALL', key) } or redis.call('HSCAN', key, cursor, 'COUNT', '16')
    local fields = page[2]
    for i = 1, #fields, 2 do
      if fields[i] ~= KIND and fields[i] ~= SWEEP then
        visit(fields[i], splitTime(fields[i + 1]))
        budget = budget - costOf(#fields[i] + #fields[i + 1])
      end
    end
    cursor = page[1]
  until cursor == '0' or budget <= 0
  return cursor, budget
end

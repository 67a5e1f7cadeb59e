-- Keeps count of a semaphore's permits. Needs scan.lua.
--
-- The key's kind has the lowest limit among its holders, and what they weigh beyond one
-- permit each. Both may err on the safe side: the holder with the lowest limit may have left,
-- and a script that fails after removing a hold leaves its weight. A sweep puts them right.
-- Limits stay text, because they may have more digits than a Lua number.

-- What a caller asks of a semaphore: its limit and its weight.
local function semaphoreRequest(kind)
  local limit, weight = string.match(kind, '^semaphore:(%d+)/?(%d*)$')
  return limit, tonumber(weight) or 1
end

-- The lowest limit and the extra weight in a key's kind. The limit is nil for other locks.
local function semaphoreState(kind)
  local limit, extra = string.match(kind or '', '^semaphore:(%d+)%+?(%d*)$')
  return limit, tonumber(extra) or 0
end

local function semaphoreKind(limit, extra)
  return 'semaphore:' .. limit .. (extra > 0 and '+' .. digits(extra) or '')
end

-- A hold's own limit and weight. One that format 1 stored has neither: it weighs one, and
-- its limit is no lower than the key's.
local function holdTerms(rest)
  local limit, weight = string.match(rest, '^%d+ n=(%d+)&w=(%d+)')
  return limit, tonumber(weight) or 1
end

local function lowerLimit(a, b)
  return a and tonumber(a) <= tonumber(b) and a or b
end

-- Returns kind with one more hold counted in. kind is false if there is no other.
local function countIn(kind, rest)
  local lowest, extra = semaphoreState(kind)
  local limit, weight = holdTerms(rest)
  return semaphoreKind(lowerLimit(lowest, limit or semaphoreState(held)), extra + weight - 1)
end

-- A sweep of a large semaphore takes many scripts. What it has counted so far is kept in the
-- waiters' hash, KEYS[3], with the value of SWEEP at which it stopped. Any script that adds a
-- hold without counting it there takes the cursor off SWEEP, and so voids the count.
local RECOUNT, UPCOMING_HOLDS = 'redislock:recount', 8

-- Returns the count so far, as a kind, or false if it is void; and the holds that were next.
local function loadRecount(sweepValue)
  local stoppedAt, kind, upcoming = string.match(KEYS[3] and redis.call('HGET', KEYS[3], RECOUNT) or '', '^0 (%S+) (%S+) (.*)$')
  return stoppedAt == sweepValue and kind, upcoming
end

local function saveRecount(sweepValue, kind, upcoming)
  redis.call('HSET', KEYS[3], RECOUNT, '0 ' .. sweepValue .. ' ' .. kind .. ' ' .. upcoming)
  extendKeyTTL(KEYS[3], QUEUE_ENTRY_TTL)
end

-- Names the first holds that a scan from cursor meets.
local function holdsAfter(cursor, count)
  local names = {}
  scanHash(lock, cursor, count, function(token) names[#names + 1] = string.sub(redis.sha1hex(token), 1, 8) end)
  return table.concat(names, ',', 1, math.min(count, #names))
end

-- Returns the count that a sweep may go on with from cursor, or false. Each server process
-- scans a hash in its own order. After a failover, a restart or a migration the cursor leads
-- to other holds than those that were next, and the count would miss some.
local function resumeRecount(sweepValue, cursor)
  local counted, upcoming = loadRecount(sweepValue)
  if not counted then
    return false
  end
  local found = holdsAfter(cursor, 2 * UPCOMING_HOLDS) -- some may have been added
  for name in string.gmatch(upcoming, '%x+') do
    if not string.find(found, name, 1, true) then
      return false
    end
  end
  return counted
end

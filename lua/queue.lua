-- The waiters: KEYS[2] orders their tickets and KEYS[3] has their entries. Without
-- those keys there is no queue. Needs admit.lua.
local queue, waiters = KEYS[2], KEYS[3]

-- Marks a hold that was handed over for longer than its TTL, until its waiter
-- exchanges it for one of the right length.
local CLAIM = '#claim'

local function leave(ticket)
  if queue and redis.call('ZREM', queue, ticket) == 1 then
    redis.call('HDEL', waiters, ticket)
  end
end

-- Joins the queue, or keeps a place in it for PATIENCE more.
local function stay(ticket, entry)
  if redis.call('HSET', waiters, ticket, (now() + PATIENCE) .. ' ' .. entry) == 1
      or not redis.call('ZSCORE', queue, ticket) then
    local last = redis.call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2]
    redis.call('ZADD', queue, (tonumber(last) or 0) + 1, ticket)
  end
  redis.call('PEXPIRE', queue, PATIENCE)
  redis.call('PEXPIRE', waiters, PATIENCE)
end

-- Returns the first waiter that is alive or has the ticket own: its ticket,
-- deadline, try, order, token, kind and holder. Dead ones ahead of it are removed.
local function head(own)
  while queue do
    local ticket = redis.call('ZRANGE', queue, 0, 0)[1]
    if not ticket or ticket == own then
      return ticket
    end
    local deadline, entry = split(redis.call('HGET', waiters, ticket) or '0 ')
    if deadline > now() then
      return ticket, deadline, string.match(entry, '^(%S+) (%S+) (%S+) (%S+) (%S*)')
    end
    leave(ticket)
  end
end

-- Hands the lock to the waiters at the head of the queue for as long as they
-- fit. Returns true if nobody is left ahead of the ticket own.
local function serve(own)
  while true do
    local ticket, deadline, try, order, token, kind, holder = head(own)
    if not deadline then
      return true
    elseif not admits(kind) then
      return false
    end
    leave(ticket)
    -- The hold ends when the waiter's place would have: it can count on that
    -- without asking, and a row of dead waiters costs no more than one. It may
    -- have one already, from a request that could not name the queue.
    if order == 'fifo' and not prolong(token, deadline - now()) then
      put(token, kind, holder, deadline - now())
    end
    -- Only a hint, and the ACL may deny it.
    redis.pcall('PUBLISH', 'redislock:' .. string.sub(ticket, 1, 36), ticket .. ' ' .. try)
    if kind == 'mutex' or order ~= 'fifo' and kind ~= 'shared' then
      return false
    end
  end
end

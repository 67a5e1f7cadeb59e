-- The waiters: KEYS[2] orders their tickets and KEYS[3] has their entries. Without
-- those keys there is no queue. Needs basics.lua.
local queue, waiters = KEYS[2], KEYS[3]

-- The fields of an entry. SENT is when the request that last wrote it was sent, by the waiter's clock.
local DEADLINE, SENT, ORDER, TOKEN, ENTRY_KIND, HOLDER, ROUTE, PRIORITY = 1, 2, 3, 4, 5, 6, 7, 8

-- This searches without a pattern, because a holder's description can be long.
local function splitEntry(text)
  local fields, from = {}, 1
  while true do
    local space = string.find(text, ' ', from, true)
    fields[#fields + 1] = string.sub(text, from, (space or 0) - 1)
    if not space then
      return fields
    end
    from = space + 1
  end
end

-- The last two fields are left out if there is nothing to say.
local function joinEntry(entry, route)
  entry[ROUTE] = (route ~= '' or entry[PRIORITY]) and route or nil
  return table.concat(entry, ' ')
end

local function lockerOf(ticket)
  return string.sub(ticket, 1, 36)
end

-- A Locker with many waiters refreshes only the first ones, and keeps one deadline for the rest.
local function lockerDeadline(ticket)
  return tonumber(string.sub(redis.call('HGET', waiters, lockerOf(ticket)) or '', 3)) or 0
end

-- Returns a waiter's entry if it is alive, and its size. A damaged entry is dead.
local function liveEntry(ticket)
  local text = redis.call('HGET', waiters, ticket) or ''
  local entry = splitEntry(text)
  if not entry[HOLDER] then
    return nil, #text
  end
  entry[DEADLINE] = tonumber(entry[DEADLINE]) or 0
  if entry[DEADLINE] <= now() then
    entry[DEADLINE] = lockerDeadline(ticket)
  end
  return entry[DEADLINE] > now() and entry or nil, #text
end

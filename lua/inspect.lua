-- Describes a lock, a page at a time. It changes nothing.
--
-- KEYS     the lock; optionally its queue and waiters, and its notes
-- ARGV     1 to report anything but this library's locks as free,
--          1 to answer without proof that the server is a primary,
--          the page: '0' for the first, and otherwise what the last one returned,
--          and the one token to look for in a hash, or ''
-- Returns  strings: the kind ('' if free), the next page or '0', the number waiting and the
--          number of holds, both on this page, and on the first page a fingerprint of the holders;
--          for each hold its token, ms left (-1 for ever, 'damaged' if its value is not a
--          hold's), when it was taken, holder, and its note of what it waits for;
--          for each of the first waiters its token, kind, holder and priority.

--#include holds.lua

-- Nobody's token is longer.
local MAX_TOKEN = 65536

if ARGV[1] == '1' and not isHash() and not (held == 'mutex' and redis.call('PTTL', lock) >= 0
    and redis.call('STRLEN', lock) <= MAX_TOKEN and string.find(getMutexToken(), '^[%x%-]+%?host=')) then
  return { '', '0', '0', '0', '' }
end

--#include since.lua
--#include scan.lua
--#include queue.lua
--#include fingerprint.lua

-- Waiters further back than CHECKED are counted without asking whether they are alive.
local LISTED, CHECKED = 100, 256

if ARGV[2] ~= '1' then
  probeWrite()
end

-- A page of holds is named by its cursor, and one of waiters by 'w' and its first index.
local page, onlyToken, budget = ARGV[3], ARGV[4], 160
local reply, holds, waiting = { held or '', '', '', '', page == '0' and fingerprint(lock, waiters) or '' }, 0, 0

local function add(...)
  for _, field in ipairs({ ... }) do
    reply[#reply + 1] = field
  end
end

local hasNotes = KEYS[4] and redis.call('TYPE', KEYS[4]).ok == 'hash'
local function noteOf(token)
  local expiry, text = splitTime(hasNotes and redis.call('HGET', KEYS[4], string.sub(token, 1, 36)) or '')
  return expiry and expiry > now() and text or ''
end

local function addHashHold(token, expiry, rest)
  local taken, holder = splitTime(rest or '')
  if not taken then
    holds = holds + 1
    add(token, 'damaged', '0', '', '')
  elseif expiry > now() then
    holds = holds + 1
    add(token, digits(expiry - now()), digits(taken), holder, noteOf(token))
  end
end

-- Each of these returns the next page.
local function readHolds(cursor)
  if isHash() and onlyToken ~= '' then
    local found, expiry, rest = findHold(onlyToken)
    if found then
      addHashHold(onlyToken, expiry, rest)
    end
  elseif isHash() then
    cursor, budget = scanHash(lock, cursor, budget, addHashHold)
    return cursor == '0' and 'w0' or cursor
  elseif held then
    local left = redis.call('PTTL', lock)
    local token = held == 'mutex' and redis.call('STRLEN', lock) <= MAX_TOKEN and getMutexToken()
    if not token or left < 0 then
      reply[1] = 'foreign'
    end
    holds = 1
    add(token or '', digits(left), token and mutexSince(token) or '0', '', noteOf(token or ''))
  end
  return onlyToken == '' and 'w0' or '0'
end

local function readWaiters(from)
  local tickets = queue and redis.call('ZRANGE', queue, digits(from), digits(CHECKED - 1)) or {}
  for i, ticket in ipairs(tickets) do
    if budget <= 0 then
      return 'w' .. digits(from + i - 1)
    end
    local entry, size = liveEntry(ticket)
    budget = budget - costOf(size)
    waiting = waiting + (entry and 1 or 0)
    if entry and waiting <= LISTED then
      add(entry[TOKEN], entry[ENTRY_KIND], entry[HOLDER], entry[PRIORITY] or '0')
    end
  end
  if from + #tickets == CHECKED then
    waiting = waiting + redis.call('ZCARD', queue) - CHECKED
  end
  return '0'
end

if string.sub(page, 1, 1) ~= 'w' then
  page = readHolds(page)
end
if string.sub(page, 1, 1) == 'w' then
  page = readWaiters(tonumber(string.sub(page, 2)))
end
reply[2], reply[3], reply[4] = page, digits(waiting), digits(holds)
return reply

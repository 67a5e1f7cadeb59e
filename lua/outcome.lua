-- Reads what success.lua has recorded. It changes nothing.
--
-- KEYS     the record
-- ARGV     the size of the largest result to read
-- Returns  strings: the token of the last success, its age and its keep in ms, the size of its
--          result or -1 if none is stored, and the result if it is no larger than was asked for.
--          If there is no record, it returns none.

--#include holds.lua
--#include record.lua

local function field(name)
  return redis.call('HGET', KEYS[1], name)
end

probeWrite()
local token, at, keep = field('token'), tonumber(field('at') or ''), field('keep')
if not (token and at and keep) then
  return {}
end
-- Format 3 does not record the size.
local size = recordedSize(field('recent'), token) or field('stored') == '1' and #(field('result') or '') or -1
return { token, digits(now() - at), keep, digits(size), size >= 0 and size <= tonumber(ARGV[1]) and field('result') or nil }

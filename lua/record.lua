-- Reads the field 'recent' of a Once's record. It lists the last few dozen successes, newest
-- first, each as a digest of its token and the size of its result, or -1 if none was stored.

local function entryFor(token)
  return ';' .. string.sub(redis.sha1hex(token), 1, 16) .. '='
end

-- Returns the size that recent lists for token, or nil.
local function recordedSize(recent, token)
  return type(recent) == 'string' and tonumber(string.match(recent .. ';', entryFor(token) .. '(%-?%d+);') or '') or nil
end

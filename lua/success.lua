-- Records that a Once has succeeded, and its result, in the helper key KEYS[4]. The lock's own
-- key records the success for keep ms. This outlasts a short keep, so that a waiter whose next
-- look comes later does not run the job again. Needs holds.lua.
--#include record.lua

-- Without a result, it takes the one that upload.lua has left, if any.
local function writeSuccess(token, keep, result)
  probeWrite()
  local recent = redis.call('HGET', KEYS[4], 'recent') or ''
  if not recordedSize(recent, token) then -- or a release that failed halfway has written it
    result = result or redis.call('HGET', KEYS[4], 'uploader') == token and redis.call('HGET', KEYS[4], 'upload')
    recent = entryFor(token) .. digits(result and #result or -1) .. (#recent > 1000 and string.match(recent, '^(.*);') or recent)
    redis.call('HSET', KEYS[4], 'token', token, 'at', digits(now()), 'keep', digits(keep), 'recent', recent,
      'result', result or '', 'stored', result and '1' or '0', 'uploader', '', 'upload', '')
  end
  redis.call('PEXPIRE', KEYS[4], digits(math.max(keep + 1000, SUCCESS_LINGER)))
end

-- Returns for how many ms the lock's own key has to record the success. That is recorded even
-- if the helper key cannot be written, as on a Cluster slot that is migrating. It then stays
-- long enough for every queued waiter to see it.
local function recordSuccess(token, keep, result)
  if KEYS[4] and pcall(writeSuccess, token, keep, result) then
    return keep
  elseif KEYS[4] then
    redis.pcall('DEL', KEYS[4]) -- it may have no expiry
  end
  return math.max(keep, QUEUE_ENTRY_TTL)
end

-- Returns 2 if token's success is recorded with its result, 1 if without, and otherwise nil.
local function recordedAs(token)
  local size = KEYS[4] and recordedSize(redis.pcall('HGET', KEYS[4], 'recent'), token)
  return size and (size >= 0 and 2 or 1)
end

-- Sums up who holds a key in a short text, which changes when they do. Needs basics.lua.
--
-- A large hash cannot be read each time. Its text has the number of its holds, and the mark
-- that admit.lua leaves in the waiters' hash when it adds one. So it does not change when a
-- hold expires or is revoked.
local function fingerprint(key, waitersKey)
  local keyType = redis.call('TYPE', key).ok
  if keyType == 'string' then
    return redis.call('STRLEN', key) <= 65536 and redis.sha1hex(redis.call('GET', key)) or keyType
  elseif keyType ~= 'hash' then
    return keyType
  end
  local size = redis.call('HLEN', key)
  if size > FEW_HOLDS + 2 then
    return 'large ' .. size .. ' ' .. (waitersKey and redis.call('HGET', waitersKey, 'redislock:changed') or '')
  end
  local fields, tokens = redis.call('HGETALL', key), {}
  for i = 1, #fields, 2 do
    if (tonumber(string.match(fields[i + 1], '^(%d+) ') or '') or 0) > now() then
      tokens[#tokens + 1] = fields[i]
    end
  end
  table.sort(tokens)
  return redis.sha1hex('hash ' .. table.concat(tokens, ' ')) -- unlike the mutex that it may have been
end

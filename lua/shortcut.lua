-- The two usual releases of a mutex: nobody waits, or the first waiter is alive and wants a
-- mutex. The rest of release.lua would do the same, but takes as long again just to define its
-- functions. In any other case this changes nothing, and leaves it to that.
--
-- Without it the benchmark's spread workload takes less than half as many locks a second, and a
-- hand-over in its handoff workload takes a fifth longer.
if not ARGV[3] and redis.pcall('GET', KEYS[1]) == ARGV[1] then
  local lock, queue, waiters = KEYS[1], KEYS[2], KEYS[3]
  local front = queue and redis.pcall('ZRANGE', queue, '0', '0') or {}
  local first = front[1]
  if not first and not front.err then
    redis.call('DEL', lock, waiters or lock)
    return 1
  end

  local entry, time = first and redis.pcall('HGET', waiters, first), redis.pcall('TIME')
  local deadline, sent, token, route = string.match(tostring(entry), '^(%d+) (%d+) fifo (%S+) mutex  ?(.*)')
  if deadline and time[1] and first ~= ARGV[2] and (route == '' or route == 'direct') then
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    local ttl, channel = deadline - now, 'redislock:' .. string.sub(first, 1, 36)
    if ttl > 0 and (route == '' or redis.pcall('PUBLISH', channel, '') ~= 0) then
      redis.call('HDEL', waiters, 'redislock:since') -- a full server lets a script go on after a deletion
      redis.call('SET', lock, token, 'PX', string.format('%.0f', ttl))
      local high, low = string.match(token, '^(%x%x%x%x%x%x%x%x)%-(%x%x%x%x)%-7')
      if high and math.abs(now - tonumber(high, 16) * 65536 - tonumber(low, 16)) > SINCE_TOLERANCE then
        redis.call('HSET', waiters, 'redislock:since', string.format('0 %.0f %s', now, string.sub(token, 1, 36)))
        redis.call('PEXPIRE', waiters, string.format('%.0f', math.max(ttl, redis.call('PTTL', waiters))))
      end
      redis.pcall('PUBLISH', channel, first .. ' ' .. sent)
      redis.call('ZREM', queue, first, ARGV[2] or first)
      redis.call('HDEL', waiters, first, ARGV[2] or first)
      return 1
    end
  end
end

-- The names and helpers that most scripts start with.
local KIND, SWEEP = 'redislock:kind', 'redislock:sweep'

-- A hash of up to FEW_HOLDS is read whole whenever that helps. One with more is called large.
local FEW_HOLDS = 16

-- Formats a number for a command. Lua's own conversion rounds to 14 digits,
-- and Redis 7.2.4 would pass 100000000 on as 1e+8.
local function digits(number)
  return string.format('%.0f', number)
end

-- The server's time in ms, read once so that a script sees a single instant.
local clock
local function now()
  if not clock then
    local time = redis.call('TIME')
    clock = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return clock
end

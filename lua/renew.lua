-- Makes a hold last at least ttl more. It never creates one.
--
-- KEYS     the lock
-- ARGV     token, ttl in ms
-- Returns  1 if token holds the key, otherwise 0.
-- Repeated it prolongs the hold again.

--#include holds.lua

return prolong(ARGV[1], tonumber(ARGV[2])) and 1 or 0

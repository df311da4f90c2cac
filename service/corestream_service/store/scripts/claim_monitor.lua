#!lua flags=allow-oom
-- Gives the runner the monitor's lease for this many seconds from now, and returns 1. Returns 0 if another
-- runner has it, if the monitor has been run since the runner saw the status `seen`, or if the stream is gone.
local identity, monitor, runner, seen, seconds = unpack(ARGV)
local now = tonumber(redis.call('TIME')[1])
local held, status = unpack(redis.call('HMGET', reports, 'lease ' .. monitor, 'status ' .. monitor))
local holder, expiry = string.match(held or '', '(%S+) (%d+)')

if redis.call('HGET', state, 'identity') ~= identity or (status or '') ~= seen then
    return 0
end
if holder and holder ~= runner and tonumber(expiry) > now then
    return 0
end
redis.call('HSET', reports, 'lease ' .. monitor, string.format('%s %d', runner, now + seconds))
return 1

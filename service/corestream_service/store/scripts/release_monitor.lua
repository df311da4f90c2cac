#!lua flags=allow-oom
-- Ends the runner's lease on the monitor, and stores the run's status and report if they are given.
-- Does nothing if the runner has lost the lease, as when the monitor or the stream was deleted.
local monitor, runner, status, report = unpack(ARGV)

if string.match(redis.call('HGET', reports, 'lease ' .. monitor) or '', '%S+') ~= runner then
    return 0
end
redis.call('HDEL', reports, 'lease ' .. monitor)
if status then
    redis.call('HSET', reports, 'status ' .. monitor, status, 'report ' .. monitor, report)
end
return 1

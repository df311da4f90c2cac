#!lua
-- Gives the writer the turn for at least this long, unless another has it. If so, returns the revision.
local writer, milliseconds = unpack(ARGV)

if (redis.call('GET', turn) or writer) ~= writer then
    return nil
end
if redis.call('PTTL', turn) < tonumber(milliseconds) then
    redis.call('SET', turn, writer, 'PX', milliseconds)
end
return redis.call('HGET', state, 'revision')

#!lua flags=allow-oom
-- Gives the writer the lease for at least this long and returns the revision, unless another writer has it.
local writer, milliseconds = unpack(ARGV)

if (redis.call('GET', lease) or writer) ~= writer then
    return nil
end
if redis.call('PTTL', lease) < tonumber(milliseconds) then
    redis.call('SET', lease, writer, 'PX', milliseconds)
end
return redis.call('HGET', state, 'revision')

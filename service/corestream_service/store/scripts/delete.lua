#!lua flags=allow-oom
-- Removes every key of the stream, if it has this identity and, unless that is empty, this revision.
-- Returns 1 if that stream is now gone, and 0 if it is at another revision.
local identity, revision = unpack(ARGV)

if (redis.call('HGET', state, 'identity') or '') ~= identity then
    return 1
end
if revision ~= '' and redis.call('HGET', state, 'revision') ~= revision then
    return 0
end
redis.call('UNLINK', unpack(KEYS))
return 1

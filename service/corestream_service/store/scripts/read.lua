#!lua flags=no-writes
-- The state, how many pending chunks the caller can keep, how many there are, and the last one's mark.
-- The caller has `chunks` of them, the last with the mark `mark`.
local chunks, mark = tonumber(ARGV[1]), ARGV[2]

if chunks > 0 and redis.call('LINDEX', marks, chunks - 1) ~= mark then
    chunks = 0
end
return {
    redis.call('HMGET', state, 'identity', 'revision', 'settings', 'head'),
    chunks,
    redis.call('LLEN', marks),
    redis.call('LINDEX', marks, -1),
}

#!lua flags=no-writes
-- The state, and the pending chunks that the caller lacks, as of one moment.
-- The caller has `chunks` of them, the last with the mark `mark`.
local chunks, mark = tonumber(ARGV[1]), ARGV[2]

if chunks > 0 and redis.call('LINDEX', marks, chunks - 1) ~= mark then
    chunks = 0
end
return {
    redis.call('HMGET', state, 'identity', 'revision', 'settings', 'head'),
    chunks,
    redis.call('LRANGE', pending, chunks, -1),
    redis.call('LINDEX', marks, -1),
}

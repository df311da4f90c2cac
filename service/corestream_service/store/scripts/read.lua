#!lua flags=no-writes
-- What a reader starts from. It has cached the first `chunks` chunks of the buffer, the last of which the
-- revision `last_added_by` added. Returns the state; how many cached chunks are still valid; how many chunks
-- there are; the revision that added the last; and, if asked for, the bookmarks.
local chunks, last_added_by, with_bookmarks = tonumber(ARGV[1]), ARGV[2], ARGV[3] == '1'

if chunks > 0 and redis.call('LINDEX', marks, chunks - 1) ~= last_added_by then
    chunks = 0
end
return {
    redis.call('HMGET', state, 'identity', 'revision', 'settings', 'head'),
    chunks,
    redis.call('LLEN', marks),
    redis.call('LINDEX', marks, -1),
    with_bookmarks and redis.call('HGETALL', bookmarks) or {},
}

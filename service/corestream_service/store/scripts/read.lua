#!lua flags=no-writes
-- The state, and the parts of the tree that the caller lacks, as of one moment.
-- The caller has `chunks` pending chunks, the last with the mark `mark`, and the nodes that ARGV goes on to list.
local chunks, mark, wants_nodes = tonumber(ARGV[1]), ARGV[2], ARGV[3] == '1'

if chunks > 0 and redis.call('LINDEX', marks, chunks - 1) ~= mark then
    chunks = 0
end

local has, lacking = {}, {}
for i = 4, #ARGV do
    has[ARGV[i]] = true
end
for _, key in ipairs(wants_nodes and redis.call('HKEYS', nodes) or {}) do
    if not has[key] then
        lacking[#lacking + 1] = {key, redis.call('HGET', nodes, key)}
    end
end

return {
    redis.call('HMGET', state, 'identity', 'revision', 'settings', 'head'),
    lacking,
    chunks,
    redis.call('LRANGE', pending, chunks, -1),
    redis.call('LINDEX', marks, -1),
}

#!lua
-- Moves the stream from the revision `expected` to `revision`. Returns 1 if it has, and 0 if it never will.
-- Redis does not roll back, so every check comes before the first write. When out of memory, it refuses
-- a script with the header above before running any of it.
local writer, expected, revision, head, flushed, chunk, lifetime = unpack(ARGV, 1, 7)

if redis.call('HGET', receipts, writer) == revision then
    return 1 -- This commit was applied, and its reply was lost.
end
if redis.call('HGET', state, 'revision') ~= expected or (redis.call('GET', turn) or writer) ~= writer then
    return 0
end
if not head then
    return nil -- The caller only asks, and this commit could be made now.
end

-- The rest of ARGV is lists, each after its length.
local cursor = 8
local function next_list()
    local list = {}
    for i = 1, tonumber(ARGV[cursor]) do
        list[i] = ARGV[cursor + i]
    end
    cursor = cursor + #list + 1
    return list
end
local made = next_list()
local adopted = next_list()
local dropped = next_list()
local issued = next_list()
local moved = next_list()
local logged = next_list()

for _, key in ipairs(adopted) do
    if not redis.call('ZSCORE', staged, key) then
        return redis.error_reply('LAPSED it no longer has the first parts of a merge')
    end
end

for _, key in ipairs(adopted) do
    redis.call('ZREM', staged, key)
end
for _, key in ipairs(dropped) do
    redis.call('HDEL', parts, key)
end
for i = 1, #made, 2 do
    redis.call('HSET', parts, made[i], made[i + 1])
end
if flushed == '1' then
    redis.call('UNLINK', pending, marks)
end
if chunk ~= '' then
    redis.call('RPUSH', pending, chunk)
    redis.call('RPUSH', marks, revision)
end
for i = 1, #moved, 2 do
    redis.call('HSET', bookmarks, moved[i], moved[i + 1])
end
redis.call('HSET', state, 'revision', revision, 'head', head)
redis.call('DEL', turn)
if #logged > 0 then
    redis.call('RPUSH', log, unpack(logged))
    redis.call('LTRIM', log, -1000, -1)
end

-- Each commit clears more lapsed receipts than it can add. Those of an idle stream go with their keys.
local now = redis.call('TIME')[1]
local lapsed = redis.call('ZRANGE', expiries, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1000)
if #lapsed > 0 then
    redis.call('HDEL', receipts, unpack(lapsed))
    redis.call('ZREM', expiries, unpack(lapsed))
end
local expiry, scored = string.format('%d', now + lifetime), {}
issued[#issued + 1] = writer
issued[#issued + 1] = revision
for i = 1, #issued, 2 do
    scored[i], scored[i + 1] = expiry, issued[i]
end
redis.call('HSET', receipts, unpack(issued))
redis.call('ZADD', expiries, unpack(scored))
redis.call('EXPIREAT', receipts, expiry)
redis.call('EXPIREAT', expiries, expiry)
return 1

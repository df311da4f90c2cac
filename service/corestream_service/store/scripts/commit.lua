#!lua
-- Moves the stream from the revision `expected` to `revision`. Returns 1 if it has, and 0 if it never will.
-- Redis does not roll back, so every check comes before the first write. When out of memory, it refuses
-- a script with the header above before running any of it.
--include trim_receipts
local writer, expected, revision, head, flushed, chunk, lifetime, most_receipts, step = unpack(ARGV, 1, 9)

if redis.call('HGET', receipts, writer) == revision then
    return 1 -- This commit was applied, and its reply was lost.
end
if redis.call('HGET', state, 'revision') ~= expected or (redis.call('GET', lease) or writer) ~= writer then
    return 0
end
if not head then
    return nil -- The caller only asks, and this commit could be made now.
end

-- The rest of ARGV is lists, each after its length.
local cursor = 10
local function next_list()
    local list = {}
    for i = 1, tonumber(ARGV[cursor]) do
        list[i] = ARGV[cursor + i]
    end
    cursor = cursor + #list + 1
    return list
end
local made = next_list() -- The key and the bytes of each new part.
local adopted = next_list() -- The keys of staged parts that the new head refers to.
local dropped = next_list() -- The keys of parts that it no longer refers to.
local records = next_list() -- The field and the record of each receipt.
local moved = next_list() -- The name and the position of each bookmark.
local logged = next_list() -- "version count" for each new version.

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
redis.call('DEL', lease)
if #logged > 0 then
    redis.call('RPUSH', log, unpack(logged))
    redis.call('LTRIM', log, -1000, -1)
end

-- The writer's own record is what tells it that this commit was applied. A record lapses at the first whole
-- second after its score. The microseconds only order the records, so that the oldest are trimmed first.
records[#records + 1] = writer
records[#records + 1] = revision
local now = redis.call('TIME')
local expiry = string.format('%d.%06d', now[1] + lifetime - 1, now[2])
local scored = {}
for i = 1, #records, 2 do
    scored[i], scored[i + 1] = expiry, records[i]
end
redis.call('HSET', receipts, unpack(records))
redis.call('ZADD', expiries, unpack(scored))
trim_receipts(most_receipts, step)
return 1

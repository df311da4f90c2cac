#!lua flags=allow-oom
-- Removes some of the parts with this prefix that no commit has adopted. Returns how many.
local keys = redis.call('ZRANGE', staged, '[' .. ARGV[1], '(' .. ARGV[1] .. '~', 'BYLEX', 'LIMIT', 0, 256)

if #keys > 0 then
    redis.call('HDEL', parts, unpack(keys))
    redis.call('ZREM', staged, unpack(keys))
end
return #keys

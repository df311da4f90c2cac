#!lua
-- Stores parts that no head refers to yet. Returns 0 if the stream is not the one with this identity.
if redis.call('HGET', state, 'identity') ~= ARGV[1] then
    return 0
end
for i = 2, #ARGV, 2 do
    redis.call('ZADD', staged, 0, ARGV[i])
    redis.call('HSET', parts, ARGV[i], ARGV[i + 1])
end
return 1

#!lua flags=allow-oom
-- Removes every key of the stream, unless another stream has taken its name.
if (redis.call('HGET', state, 'identity') or '') == ARGV[1] then
    redis.call('UNLINK', unpack(KEYS))
end

#!lua
-- Makes the stream unless it exists. Returns the state that it has afterwards.
local identity, settings, head = unpack(ARGV)

if redis.call('EXISTS', state) == 0 then
    -- If Redis evicted an earlier stream's state, its receipts would acknowledge batches that are not there.
    redis.call('UNLINK', unpack(KEYS))
    redis.call('HSET', state, 'identity', identity, 'revision', identity, 'settings', settings, 'head', head)
end
return redis.call('HMGET', state, 'identity', 'revision', 'settings', 'head')

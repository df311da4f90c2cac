#!lua flags=no-writes
-- What a writer starts from: the state, who holds the lease, the live receipt of each key in ARGV, and the
-- server's replication id, which is empty if the server hides it.
local now, found = tonumber(redis.call('TIME')[1]), {}

for i, key in ipairs(ARGV) do
    local expiry = redis.call('ZSCORE', expiries, key)
    found[i] = expiry and tonumber(expiry) > now and redis.call('HGET', receipts, key)
end
return {
    redis.call('HMGET', state, 'identity', 'revision', 'settings', 'head'),
    redis.call('GET', lease),
    found,
    string.match(tostring(redis.pcall('INFO', 'replication')), 'master_replid:(%x+)') or '',
}

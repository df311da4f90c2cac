-- Removes the oldest receipts that have lapsed or are past the number `most`, at most `step` of them.
-- Returns how many.
local function trim_receipts(most, step)
    local count = redis.call('ZCARD', expiries)
    local lapsed = redis.call('ZCOUNT', expiries, '-inf', redis.call('TIME')[1])
    local removed = math.min(math.max(lapsed, count - most), tonumber(step))
    if removed > 0 then
        redis.call('HDEL', receipts, unpack(redis.call('ZRANGE', expiries, 0, removed - 1)))
        redis.call('ZREMRANGEBYRANK', expiries, 0, removed - 1)
    end

    -- By default Redis frees an expired key in one blocking step, so only small keys are left to expire.
    local latest = redis.call('ZRANGE', expiries, -1, -1, 'WITHSCORES')[2]
    for _, key in ipairs({receipts, expiries}) do
        if count - removed > tonumber(step) then
            redis.call('PERSIST', key)
        elseif latest then
            redis.call('EXPIREAT', key, string.format('%d', math.ceil(latest)))
        end
    end
    return removed
end

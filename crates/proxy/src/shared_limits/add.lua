-- luacheck: read globals redis KEYS ARGV
-- KEYS: the set of instances, then the counters.
-- ARGV: this instance, then for each counter what to add, the least that it held before, and its milliseconds left.
-- Returns the number of instances, then each counter's total and milliseconds left.

local forget_after_seconds = 5
local now = tonumber(redis.call("TIME")[1])
redis.call("ZADD", KEYS[1], now, ARGV[1])
redis.call("ZREMRANGEBYSCORE", KEYS[1], "-inf", now - forget_after_seconds)
redis.call("EXPIRE", KEYS[1], forget_after_seconds)
local answer = { redis.call("ZCARD", KEYS[1]) }

for position = 2, #KEYS do
    local key, at = KEYS[position], 3 * position - 4
    local add, at_least, own_left = tonumber(ARGV[at]), tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2])
    local total, left = redis.call("INCRBY", key, add), redis.call("PTTL", key)
    if left < 0 or total < at_least + add then
        total = math.max(total, at_least + add)
        left = left > 0 and math.min(left, own_left) or own_left
        redis.call("SET", key, total, "PX", left)
    end
    answer[#answer + 1] = total
    -- A key lives through its last millisecond.
    answer[#answer + 1] = left + 1
end
return answer

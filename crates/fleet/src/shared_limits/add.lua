-- luacheck: read globals redis cmsgpack KEYS ARGV
-- Adds what one instance has let pass to the fleet's sliding windows, and grants what waits as far as there is room.
--
-- KEYS: the set of instances, then for each counter its total and its slots.
-- ARGV: this instance, then for each counter its limit, its length in milliseconds, how many wait, the slots that
--       have passed, and the slots that it held before. A slot is "MILLISECONDS_LEFT:COUNT ".
-- Returns the number of instances, and for each counter how many are granted, then each slot's time left and count.

local SLOTS, FORGET_INSTANCE_SECONDS = 20, 5

local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local may_get = true

-- A user who may not GET can read by SET, as the key is written again anyway.
local function read(key)
    if may_get then
        local value = redis.pcall("GET", key)
        may_get = type(value) ~= "table"
        if may_get then
            return value
        end
    end
    return redis.call("SET", key, "", "PX", 1, "GET")
end

local function parse(text)
    local slots = {}
    for left, count in string.gmatch(text, "(%d+):(%d+)") do
        slots[#slots + 1] = { left = tonumber(left), count = tonumber(count) }
    end
    return slots
end

-- Counts that end within the same twentieth of the length share a slot, and leave with the last of them.
local function add(window, left, count)
    left = math.min(left, window.length)
    if left > 0 and count > 0 then
        local index = math.floor((now + left) / math.ceil(window.length / SLOTS))
        local slot = window.slots[index] or { left = 0, count = 0 }
        window.slots[index] = { left = math.max(slot.left, left), count = slot.count + count }
        window.total = window.total + count
    end
end

-- Gives a window that has lost its data back what an instance knew of it, the newest first.
local function restore(window, known)
    local missing = -window.total
    for _, slot in ipairs(known) do
        missing = missing + slot.count
    end
    for position = #known, 1, -1 do
        add(window, known[position].left, math.min(missing, known[position].count))
        missing = missing - known[position].count
    end
end

-- The total is a plain count in a fixed window, which release 0.1 reads and adds to. The record of slots begins with
-- that total and its end as we left them, so that each release counts what the other has let pass.
local function settle(total_key, slots_key, limit, length, waiting, passed, known)
    local stored = read(slots_key)
    local record = stored and stored ~= "" and cmsgpack.unpack(stored) or { 0, 0 }
    local window = { length = length, slots = {}, total = 0 }
    for position = 3, #record, 2 do
        add(window, record[position] - now, record[position + 1])
    end

    local total, total_left = redis.call("INCRBY", total_key, 0), redis.call("PTTL", total_key)
    if total_left < 0 then
        total, total_left = 0, length
        redis.call("SET", total_key, 0, "PX", length)
    end
    local is_same_window = now + total_left - record[2] < length / 2
    add(window, total_left, total - (is_same_window and record[1] or 0))

    local before = window.total
    restore(window, known)
    for _, slot in ipairs(passed) do
        add(window, slot.left, slot.count)
    end
    local granted = math.max(0, math.min(waiting, limit - window.total))
    add(window, length, granted)

    record = { redis.call("INCRBY", total_key, window.total - before), now + total_left }
    local answer = { granted }
    for _, slot in pairs(window.slots) do
        table.insert(record, now + slot.left)
        table.insert(record, slot.count)
        table.insert(answer, slot.left)
        table.insert(answer, slot.count)
    end
    redis.call("SET", slots_key, cmsgpack.pack(record), "PX", length)
    return answer
end

redis.call("ZADD", KEYS[1], time[1], ARGV[1])
redis.call("ZREMRANGEBYSCORE", KEYS[1], "-inf", time[1] - FORGET_INSTANCE_SECONDS)
redis.call("EXPIRE", KEYS[1], FORGET_INSTANCE_SECONDS)

local answers = {}
for counter = 1, (#KEYS - 1) / 2 do
    local limit, length, waiting, passed, known = unpack(ARGV, 5 * counter - 3, 5 * counter + 1)
    answers[counter] = settle(KEYS[2 * counter], KEYS[2 * counter + 1],
        tonumber(limit), tonumber(length), tonumber(waiting), parse(passed), parse(known))
end
return { redis.call("ZCARD", KEYS[1]), answers }

-- wrk script: sends one request at a fixed rate, and prints the 99th percentile of the latency.
--
--     wrk -t1 -s paced.lua URL -- REQUEST_FILE RATE
--
-- wrk's timers count milliseconds, so the requests of each millisecond leave together.

local ffi = require("ffi")
ffi.cdef("struct clock { long seconds, nanoseconds; }; int clock_gettime(int, struct clock *);")
local MONOTONIC, clock = 1, ffi.new("struct clock")

local head, step, due

local function milliseconds()
    ffi.C.clock_gettime(MONOTONIC, clock)
    return tonumber(clock.seconds) * 1e3 + tonumber(clock.nanoseconds) / 1e6
end

function init(args)
    local file = assert(io.open(args[1], "rb"))
    head, step = file:read("*a"), 1000 / tonumber(args[2])
    file:close()
end

function request()
    return head
end

function delay()
    local now = milliseconds()
    due = (due or now) + step
    return math.max(0, due - now)
end

function done(summary, latency)
    local errors = summary.errors
    print(string.format('{"rate": %f, "p99": %d, "errors": %d}', summary.requests * 1e6 / summary.duration,
        latency:percentile(99), errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end

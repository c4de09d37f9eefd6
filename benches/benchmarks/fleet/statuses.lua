-- For wrk with one thread: counts responses by status, and prints the counts as JSON.
-- luacheck: globals setup response done passed limited other

local thread
passed, limited, other = 0, 0, 0

function setup(only)
    thread = only
end

function response(status)
    if status == 200 then
        passed = passed + 1
    elseif status == 429 then
        limited = limited + 1
    else
        other = other + 1
    end
end

function done(summary)
    local errors = summary.errors
    local failed = thread:get("other") + errors.connect + errors.read + errors.write + errors.timeout
    local format = '{"passed": %d, "limited": %d, "failed": %d}\n'
    io.write(format:format(thread:get("passed"), thread:get("limited"), failed))
end

-- wrk script: sends the requests of a file in turn and checks every answer.
-- wrk by itself would count a redirect as a success.
--
--     wrk -t1 -s load.lua URL -- REQUESTS_FILE BODY_FILE [COUNT]
--
-- After COUNT answers it writes a zero byte and stops. A slow answer is then no error.

local requests, position, expected, worker = {}, 0, nil, nil
-- Global, so that done() can read them from the worker thread.
wrong, left = 0, nil

local function read(path)
    local file = assert(io.open(path, "rb"))
    local text = file:read("*a")
    file:close()
    return text
end

function setup(thread)
    worker = thread
end

function init(args)
    for head in read(args[1]):gmatch(".-\r\n\r\n") do
        requests[#requests + 1] = head
    end
    expected = read(args[2])
    left = tonumber(args[3])
end

function request()
    position = position % #requests + 1
    return requests[position]
end

function response(status, _, body)
    if status ~= 200 or body ~= expected then
        wrong = wrong + 1
    end
    left = left and left - 1
    if left == 0 then
        io.write("\0")
        io.flush()
        wrk.thread:stop()
    end
end

function done(summary)
    local errors = summary.errors
    local slow = worker:get("left") and 0 or errors.timeout
    print(string.format('{"requests": %d, "wrong": %d, "socket_errors": %d}',
        summary.requests, worker:get("wrong"), errors.connect + errors.read + errors.write + slow))
end

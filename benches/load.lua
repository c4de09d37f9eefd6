-- wrk script: sends the requests of a file in turn and checks every answer.
-- wrk by itself would count a redirect as a success.
--
--     wrk -t1 -s load.lua URL -- REQUESTS_FILE BODY_FILE

local requests, position, expected, worker = {}, 0, nil, nil
wrong = 0 -- global, so that done() can read it from the worker thread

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
end

function request()
    position = position % #requests + 1
    return requests[position]
end

function response(status, _, body)
    if status ~= 200 or body ~= expected then
        wrong = wrong + 1
    end
end

function done(summary)
    local errors = summary.errors
    print(string.format('{"requests": %d, "wrong": %d, "socket_errors": %d}',
        summary.requests, worker:get("wrong"), errors.connect + errors.read + errors.write + errors.timeout))
end

-- Runs Phasegate's modules in NGINX's phases. docs/guides/openresty.md shows the nginx.conf that goes with it.
--
-- Each hook calls the library, which returns a step: something that only Lua can do. phasegate.h lists them.
-- All requests of a worker share `step`, so what is needed of it is copied before anything that can yield.

local ffi = require "ffi"
local get_request = require("resty.core.base").get_request

local ngx = ngx
local ffi_string, max, next, type = ffi.string, math.max, next, type

local ABI = 2
local OPTIONS = { "config", "library", "unknown_hosts", "upstream_variable", "target_variable" }

local phasegate = {}
local lib, config, step, counters, metrics, upstream_variable, target_variable
local REWRITE, ACCESS, ERROR_PAGE, HEADER_FILTER, BODY_FILTER, LOG
local DONE, BROKEN, HEAD, PIECE, COUNT
-- By step. Each does its step, and returns the next.
local perform = {}

local function text(field)
    if field.data ~= nil then
        return ffi_string(field.data, field.length)
    end
end

-- Steps --------------------------------------------------------------------------------------------------------------

local steps = {}

function steps.EXIT()
    return ngx.exit(step.number)
end

function steps.FORWARD()
    local path, query, upstream, target = text(step.path), text(step.query), text(step.upstream), text(step.target)
    if path then
        ngx.req.set_uri(path, false, true)
    end
    if query then
        ngx.req.set_uri_args(query)
    end
    if upstream then
        ngx.var[upstream_variable] = upstream
    end
    if target then
        ngx.var[target_variable] = target
    end
    return DONE
end

-- By these, NGINX would turn a module's 200 into a 304 or a 412 of its own.
local CONDITIONS = { "If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since" }

function steps.ANSWER()
    local body = text(step.data)
    ngx.status = step.number
    if step.number == ngx.HTTP_OK then
        for i = 1, #CONDITIONS do
            ngx.req.clear_header(CONDITIONS[i])
        end
    end
    ngx.req.discard_body()
    ngx.print(body)
    return ngx.exit(ngx.HTTP_OK)
end

function steps.STATUS()
    ngx.status = step.number
    return DONE
end

function steps.WRITE()
    local is_last = step.number == 1
    -- The flag first: an empty piece without it leaves NGINX no buffer to put it on.
    if is_last then
        ngx.arg[2] = true
    end
    ngx.arg[1] = text(step.data)
    return DONE
end

local room, lines = 0, nil

local function put_line(length, name, value)
    if length == room then
        local old = lines
        room = 2 * room + 64
        lines = ffi.new("phasegate_text[?]", room)
        ffi.copy(lines, old or lines, length * ffi.sizeof("phasegate_text"))
    end
    lines[length].data, lines[length].length = name, #name
    lines[length + 1].data, lines[length + 1].length = value, #value
    return length + 2
end

-- Keeps the strings that `lines` points at from the collector.
local anchor = {}

function steps.HEAD(r)
    local headers, length = ngx.resp.get_headers(0, true), 0
    anchor[1] = headers
    for name, value in next, headers do
        if type(value) == "table" then
            for i = 1, #value do
                length = put_line(length, name, value[i])
            end
        else
            length = put_line(length, name, value)
        end
    end
    return lib.phasegate_head(r, ngx.status, lines, length, step)
end

function steps.PIECE(r)
    local piece = ngx.arg[1]
    return lib.phasegate_piece(r, piece, #piece, ngx.arg[2], step)
end

function steps.BODY(r)
    local wanted = step.number
    ngx.req.read_body()
    local body, path = ngx.req.get_body_data(), ngx.req.get_body_file()
    if path then
        local file = assert(io.open(path, "rb"))
        body = file:read(wanted)
        file:close()
    end
    return lib.phasegate_body(r, body, math.min(body and #body or 0, wanted), step)
end

-- Each of these two returns the count and the seconds until it falls, or nil and why.

-- A fixed window is a counter's lifetime, so it opens with the first count.
local function count_fixed(key, seconds)
    local count, why = counters:incr(key, 1, 0, seconds)
    if not count then
        return nil, why
    end
    return count, count > 1 and counters:ttl(key) or seconds
end

local SLOTS = 20

-- The sum of the slots before `slot`, and the key of the oldest that has a count.
local function older_slots(key, slot)
    local sum, oldest = 0, nil
    for older = slot - 1, slot - SLOTS, -1 do
        local count = counters:get(key .. older) or 0
        if count > 0 then
            sum, oldest = sum + count, key .. older
        end
    end
    return sum, oldest
end

-- A sliding window has an entry for each twentieth of its length, which lives for a whole length after its last
-- count. Workers need no lock: each adds first, and takes its count back if that was one too many.
local function count_up_to(key, seconds, limit)
    ngx.update_time()
    local slot = math.floor(ngx.now() * SLOTS / seconds)
    local own = key .. slot
    local count, why = counters:incr(own, 1, 0, seconds)
    if not count then
        return nil, why
    end
    -- The older slots only shrink, so a busy counter adds them up once for each slot until it nears its limit.
    local older = count > 1 and counters:get(own .. "<")
    local left = seconds
    if not older or count + older > limit then
        local oldest
        older, oldest = older_slots(key, slot)
        left = counters:ttl(oldest or own) or 0
        if count > 1 then
            counters:set(own .. "<", older, max(seconds / SLOTS, 0.001))
        end
    end
    if count + older > limit then
        counters:incr(own, -1)
        return limit + 1, left
    end
    counters:expire(own, seconds)
    return count + older, left
end

function steps.COUNT(r)
    local key, limit = ffi_string(step.data.data, step.data.length), step.number
    local count, left = (limit > 0 and count_up_to or count_fixed)(key, step.seconds, limit)
    if not count then
        ngx.log(ngx.ERR, "phasegate: cannot count in phasegate_counters: ", left)
        count, left = 0, 0
    end
    return lib.phasegate_counted(r, count, left, step)
end

function steps.SLEEP(r)
    ngx.sleep(step.seconds)
    return lib.phasegate_woke(r, step)
end

-- No connection is ever put in this pool, so none that other Lua has made is taken for ours.
local OWN_POOL = { pool = "phasegate" }

function steps.CONNECT(r)
    local address, port, server_name = text(step.address), step.number, text(step.server_name)
    local head, deadline, socket = text(step.data), ngx.now() + step.seconds, ngx.socket.tcp()
    local function in_time(operation, ...)
        socket:settimeout(max(1, (deadline - ngx.now()) * 1000))
        return socket[operation](socket, ...)
    end

    local ok, why = in_time("connect", address, port, OWN_POOL)
    if ok and server_name then
        ok, why = in_time("sslhandshake", false, server_name, true)
    end
    local was_connected = ok and true or false
    if ok then
        ok, why = in_time("send", head)
    end
    while ok do
        local data
        data, why = in_time("receiveany", 65536)
        if not data and why ~= "closed" then
            break
        end
        local kind = lib.phasegate_received(r, data, data and #data or 0, step)
        if kind ~= lib.PHASEGATE_RECEIVE then
            socket:close()
            return kind
        end
    end
    socket:close()
    return lib.phasegate_failed(r, why, was_connected, step)
end

-- Metrics ------------------------------------------------------------------------------------------------------------

local function result(kind)
    if kind == lib.PHASEGATE_TEXT then
        return text(step.data)
    elseif kind ~= DONE then
        error("phasegate: " .. (kind == BROKEN and "the library failed" or text(step.data)), 3)
    end
end

local function flush_metrics()
    for series, count in result(lib.phasegate_take_metrics(step)):gmatch("([^\n]+) (%d+)\n") do
        metrics:incr(series, tonumber(count), 0)
    end
end

local is_flushing = false

-- Returns the counters of all workers in Prometheus's text format. Other workers' are up to a second old.
function phasegate.metrics()
    flush_metrics()
    local all, page, last_family = metrics:get_keys(0), {}, nil
    table.sort(all)
    for _, series in ipairs(all) do
        local family = series:match("^[^{]+")
        if family ~= last_family then
            page[#page + 1], last_family = ("# TYPE %s counter\n"):format(family), family
        end
        page[#page + 1] = ("%s %.0f\n"):format(series, metrics:get(series) or 0)
    end
    return table.concat(page)
end

-- Hooks --------------------------------------------------------------------------------------------------------------

-- Returns whether the request is broken. The hooks do their usual step themselves, since LuaJIT compiles a loop
-- that runs once badly.
local function run(r, kind)
    while kind ~= DONE and kind ~= BROKEN do
        kind = perform[kind](r)
    end
    return kind == BROKEN
end

-- The library would follow a null pointer.
local function request()
    if not config then
        error("phasegate: call phasegate.load in init_by_lua_block first")
    end
    return get_request() or error("phasegate: there is no request here")
end

local function enter(hook)
    local r = request()
    return r, lib.phasegate_enter(config, r, hook, step)
end

function phasegate.rewrite()
    local r, kind = enter(REWRITE)
    if kind ~= DONE and run(r, kind) then
        return ngx.exit(ngx.HTTP_INTERNAL_SERVER_ERROR)
    end
end

function phasegate.access()
    local r, kind = enter(ACCESS)
    if not is_flushing then
        is_flushing = ngx.timer.every(1, flush_metrics)
    end
    if kind == COUNT then
        kind = steps.COUNT(r)
    end
    if kind ~= DONE and run(r, kind) then
        return ngx.exit(ngx.HTTP_INTERNAL_SERVER_ERROR)
    end
end

-- The content of a location that error_page leads to. Unlike a filter, it can wait for a module's fetch.
function phasegate.error_page()
    if ngx.status < 300 then
        error("phasegate: error_page() needs the status; write the error_page directive without =")
    end
    ngx.header["Retry-After"] = ngx.var.upstream_http_retry_after or ngx.header["Retry-After"]
    local is_broken = run(enter(ERROR_PAGE))
    return ngx.exit(is_broken and ngx.HTTP_INTERNAL_SERVER_ERROR or ngx.status)
end

-- In a filter, an error makes NGINX close the connection, so the client can tell.
function phasegate.header_filter()
    local r, kind = enter(HEADER_FILTER)
    if kind == HEAD then
        kind = steps.HEAD(r)
    end
    if kind ~= DONE and run(r, kind) then
        error("phasegate: the response cannot be sent")
    end
end

function phasegate.body_filter()
    local r, kind = enter(BODY_FILTER)
    if kind == PIECE then
        kind = steps.PIECE(r)
    end
    if kind ~= DONE and run(r, kind) then
        error("phasegate: the response is cut short")
    end
end

function phasegate.log()
    local r, kind = enter(LOG)
    if kind ~= DONE then
        run(r, kind)
    end
end

-- Values -------------------------------------------------------------------------------------------------------------

-- Returns the module value that the library has made readable under `name`, or nil if there is none yet.
function phasegate.value(name)
    local r = request()
    local json = result(lib.phasegate_value(config, r, tostring(name), step))
    if json then
        return require("cjson").decode(json)
    end
end

-- Publishes the module value that the library has made writable under `name`, for the phases still to run.
function phasegate.supply(name, value)
    local r = request()
    result(lib.phasegate_supply(config, r, tostring(name), require("cjson").encode(value), step))
end

-- Returns the modules' log fields so far, as a JSON object.
function phasegate.log_fields()
    local r = request()
    local json = result(lib.phasegate_log_fields(r, step))
    return json
end

-- Loading ------------------------------------------------------------------------------------------------------------

local function fail(message, ...)
    error("phasegate: " .. message:format(...), 0)
end

local function in_prefix(path)
    return path:sub(1, 1) == "/" and path or ngx.config.prefix() .. path
end

local function shared_dict(name, size)
    return ngx.shared[name] or fail("add `lua_shared_dict %s %s;` to the http block", name, size)
end

local function check(options)
    local is_known = {}
    for _, name in ipairs(OPTIONS) do
        is_known[name] = true
    end
    for name, value in pairs(options) do
        if not is_known[name] or type(value) ~= "string" then
            fail("load takes the strings %s, not %s = %s", table.concat(OPTIONS, ", "), name, tostring(value))
        end
    end
    if not options.config then
        fail('load needs a config, as in load { config = "/etc/phasegate/phasegate.toml" }')
    elseif options.unknown_hosts and options.unknown_hosts ~= "pass" and options.unknown_hosts ~= "refuse" then
        fail('unknown_hosts is "refuse" or "pass", not %q', options.unknown_hosts)
    elseif ngx.config.ngx_lua_version < 10023 then
        fail("this needs lua-nginx-module 0.10.23 or later")
    elseif lib then
        fail("load was called twice")
    end
end

local function open(path)
    ffi.cdef "const char *phasegate_header(void);"
    lib = ffi.load(path)
    ffi.cdef(ffi_string(lib.phasegate_header()))
    if lib.PHASEGATE_ABI ~= ABI then
        fail("%s is of another version than phasegate.lua; a new library needs NGINX restarted", path)
    end
    REWRITE, ACCESS, ERROR_PAGE = lib.PHASEGATE_REWRITE, lib.PHASEGATE_ACCESS, lib.PHASEGATE_ERROR_PAGE
    HEADER_FILTER, BODY_FILTER, LOG = lib.PHASEGATE_HEADER_FILTER, lib.PHASEGATE_BODY_FILTER, lib.PHASEGATE_LOG
    DONE, BROKEN = lib.PHASEGATE_DONE, lib.PHASEGATE_BROKEN
    HEAD, PIECE, COUNT = lib.PHASEGATE_HEAD, lib.PHASEGATE_PIECE, lib.PHASEGATE_COUNT
    for name, action in pairs(steps) do
        perform[lib["PHASEGATE_" .. name]] = action
    end
    step = ffi.new("phasegate_step")
end

-- Call it in init_by_lua_block. An error there stops NGINX's start, or fails its reload and keeps the old workers.
function phasegate.load(options)
    check(options)
    counters, metrics = shared_dict("phasegate_counters", "16m"), shared_dict("phasegate_metrics", "1m")
    upstream_variable = options.upstream_variable and options.upstream_variable:gsub("^%$", "")
    target_variable = options.target_variable and options.target_variable:gsub("^%$", "")
    open(in_prefix(options.library or "/usr/lib/phasegate/libphasegate_nginx.so"))

    anchor[1] = in_prefix(options.config)
    local loading = ffi.new("phasegate_loading", anchor[1], options.unknown_hosts == "pass",
        upstream_variable ~= nil, target_variable ~= nil)
    if not lib.phasegate_load(loading) then
        fail("%s", text(loading.error))
    end
    -- The master frees it with this Lua state, once a reload has replaced that.
    config = ffi.gc(loading.config, lib.phasegate_unload)
end

return phasegate

-- The five products, as NGINX phase handlers.
--
-- A request meets the firewall, the rate limits, the redirects and the request header rules, in that order.
-- Every answer, the edge's own too, then meets the custom errors and the response header rules.
-- A request that passes allocates no table: ngx.ctx is used for error pages alone.

local fields = require "edge.fields"
local zones = require "edge.zones"

local ngx = ngx
local var, header, arg = ngx.var, ngx.header, ngx.arg
local set_request_header, clear_request_header = ngx.req.set_header, ngx.req.clear_header
local ceil, max, gsub = math.ceil, math.max, string.gsub
local counters = ngx.shared.counters

local HTML_ESCAPES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["'"] = "&#39;" }

local edge = {}
local find_zone

local function first_match(rules, request)
    for i = 1, #rules do
        local rule = rules[i]
        if rule.matches(request) then
            return rule
        end
    end
end

-- Counts the request, and returns the seconds to wait if it is over a limit.
-- A window is a counter's lifetime, so it opens with the client's first request.
local function count(rules, request)
    for i = 1, #rules do
        local rule = rules[i]
        if rule.matches(request) then
            local key = rule.key_prefix .. request.address
            local seen, err = counters:incr(key, 1, 0, rule.seconds)
            if not seen then
                error("cannot count a request: " .. err)
            end
            if seen > rule.requests then
                return max(1, ceil(counters:ttl(key) or 0))
            end
        end
    end
end

local function edit_request(rules, request)
    for i = 1, #rules do
        local rule = rules[i]
        if rule.matches(request) then
            local remove, names, values = rule.remove, rule.names, rule.values
            for j = 1, #remove do
                clear_request_header(remove[j])
            end
            for j = 1, #names do
                set_request_header(names[j], values[j])
            end
        end
    end
end

local function edit_response(rules, request)
    for i = 1, #rules do
        local rule = rules[i]
        if rule.matches(request) then
            local remove, names, values = rule.remove, rule.names, rule.values
            for j = 1, #remove do
                header[remove[j]] = nil
            end
            for j = 1, #names do
                header[names[j]] = values[j]
            end
        end
    end
end

local function replace_page(rule, request)
    local tokens = { request_id = var.request_id, path = request.path }
    -- One pass, so that a token inside the client's path stays text.
    local page = gsub(rule.body, "{{([%w_]+)}}", function(name)
        return tokens[name] and (gsub(tokens[name], "[&<>\"']", HTML_ESCAPES))
    end)
    header["Content-Type"] = "text/html; charset=utf-8"
    header["Content-Length"] = #page
    header["Content-Encoding"] = nil
    header["ETag"] = nil
    header["Last-Modified"] = nil
    ngx.ctx.page = page
end

function edge.load(path)
    -- The defaults are sized for small programs; a full trace cache is flushed and compiled again.
    jit.opt.start("maxtrace=8000", "maxmcode=16384")
    find_zone = zones.load(path)
    -- What loading left behind would otherwise be inherited by every worker.
    collectgarbage()
end

function edge.access()
    local request = fields.reset()
    local zone = find_zone(request.host)
    if not zone then
        return ngx.exit(421)
    end

    local block = first_match(zone.firewall, request)
    if block then
        return ngx.exit(block.status)
    end

    local wait = count(zone.rate_limit, request)
    if wait then
        header["Retry-After"] = wait
        return ngx.exit(429)
    end

    local redirect = first_match(zone.redirects, request)
    if redirect then
        return ngx.redirect(redirect.to, redirect.status)
    end

    edit_request(zone.request_headers, request)
end

function edge.header_filter()
    local request = fields.reset()
    local zone = find_zone(request.host)
    if not zone then
        return
    end

    if ngx.status >= 400 then
        local rule = first_match(zone.custom_errors, request)
        if rule then
            replace_page(rule, request)
        end
    end
    edit_response(zone.response_headers, request)
end

function edge.body_filter()
    if ngx.status < 400 then
        return
    end
    local page = ngx.ctx.page
    if page then
        -- The old body is read to its end, which keeps the upstream connection reusable.
        arg[1] = arg[2] and page or nil
    end
end

return edge

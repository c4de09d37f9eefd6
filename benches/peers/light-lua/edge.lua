-- Five products written to be cheap: no rule language, no regex of a zone's own, and no forwarding headers.

local edge = {}
local zones = {}
local counters = ngx.shared.counters

local PATH_PATTERN = [[^/(backup|export)/[a-z0-9]+-[0-9]+[.](sql|zip)$]]
local QUERY_PATTERN = [[union.{1,8}select|<script]]
local LIMIT, WINDOW_SECONDS = 100000000, 60

function edge.load(path)
    local decode = require("cjson").decode
    for line in io.lines(path) do
        local zone = decode(line)
        zones[zone.host] = zone
    end
end

function edge.access()
    local var = ngx.var
    local zone = zones[var.host]
    if not zone then
        return ngx.exit(404)
    end
    local path, query = var.uri, var.args
    local blocked = zone.blocked
    for number = 1, #blocked do
        if path:find(blocked[number], 1, true) then
            return ngx.exit(403)
        end
    end
    if ngx.re.find(path, PATH_PATTERN, "jo") or query and ngx.re.find(query, QUERY_PATTERN, "ijo") then
        return ngx.exit(403)
    end
    local to = zone.redirects[path]
    if to then
        return ngx.redirect(to, 301)
    end
    if counters:incr(zone.name, 1, 0, WINDOW_SECONDS) > LIMIT then
        return ngx.exit(429)
    end
    ngx.req.set_header("x-tenant", zone.name)
end

function edge.header_filter()
    local zone = zones[ngx.var.host]
    ngx.header["x-site"] = zone and zone.name
    ngx.header["x-powered-by"] = nil
end

return edge

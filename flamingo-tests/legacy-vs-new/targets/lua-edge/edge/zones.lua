-- Loads zones.jsonl: one JSON object a line, each a zone. Only "name" and "hosts" are required.
--
--     "name":             "shop"
--     "hosts":            ["shop.example", "*.shop.example", "*"]
--     "firewall":         [{"when": CONDITION, "status": 403}]
--     "rate_limit":       [{"when": CONDITION, "requests": 100, "seconds": 10}]
--     "redirects":        [{"when": CONDITION, "to": "/new", "status": 301}]
--     "request_headers":  [{"when": CONDITION, "set": {"name": "value"}, "remove": ["name"]}]
--     "response_headers": the same
--     "custom_errors":    [{"when": CONDITION, "body": "{{request_id}} {{path}}"}]
--
-- A rule without "when" always applies. edge/conditions.lua describes a CONDITION.

local cjson = require "cjson"
local conditions = require "edge.conditions"
local new_table = require "table.new"

local find, sub = string.find, string.sub
local NONE = {}

local function header_rule(rule, matches)
    -- Two arrays, because they compile to tighter loops than pairs().
    local names, values = {}, {}
    for name, value in pairs(rule.set or {}) do
        names[#names + 1], values[#values + 1] = name, value
    end
    return { matches = matches, names = names, values = values, remove = rule.remove or NONE }
end

local products = {
    firewall = function(rule, matches)
        return { matches = matches, status = rule.status or 403 }
    end,
    rate_limit = function(rule, matches, id)
        return { matches = matches, requests = rule.requests, seconds = rule.seconds, key_prefix = id .. ":" }
    end,
    redirects = function(rule, matches)
        return { matches = matches, to = rule.to, status = rule.status or 301 }
    end,
    request_headers = header_rule,
    response_headers = header_rule,
    custom_errors = function(rule, matches)
        return { matches = matches, body = rule.body }
    end,
}

-- Equal rules are shared among zones, except rate limits, which hold their zone's counter key.
local function compile_rule(product, rule, id, compiled)
    local matches = conditions.compile(rule.when, compiled)
    rule.when = nil
    local rest = product == "rate_limit" and id or cjson.encode(rule)
    local key = conditions.short(("%s %p %s"):format(product, matches, rest))
    compiled[key] = compiled[key] or products[product](rule, matches, id)
    return compiled[key]
end

local function add_zone(by_host, line, compiled)
    local settings = cjson.decode(line)
    for key in pairs(settings) do
        if key ~= "name" and key ~= "hosts" and not products[key] then
            error(("no product is named %q"):format(key), 0)
        end
    end
    local zone = {}
    for product in pairs(products) do
        local rules = settings[product] or NONE
        zone[product] = new_table(#rules, 0)
        for i, rule in ipairs(rules) do
            zone[product][i] = compile_rule(product, rule, settings.name .. ":" .. i, compiled)
        end
    end
    for _, host in ipairs(settings.hosts) do
        by_host[host:lower()] = zone
    end
end

local function find_wildcard(by_host, host)
    local dot = find(host, ".", 1, true)
    while dot do
        local zone = by_host["*" .. sub(host, dot)]
        if zone then
            return zone
        end
        dot = find(host, ".", dot + 1, true)
    end
    return by_host["*"]
end

local zones = {}

-- Returns a function from a host to its zone: an exact name, else the longest wildcard, else "*".
function zones.load(path)
    -- A line at a time, with an eager collector: LuaJIT seldom gives back what it took at its peak.
    local pause = collectgarbage("setpause", 110)
    local by_host, compiled, number = {}, {}, 0
    for line in io.lines(path) do
        number = number + 1
        if line:find("%S") then
            local ok, err = pcall(add_zone, by_host, line, compiled)
            if not ok then
                error(("%s:%d: %s"):format(path, number, err), 0)
            end
        end
    end
    collectgarbage("setpause", pause)

    return function(host)
        return by_host[host] or find_wildcard(by_host, host)
    end
end

return zones

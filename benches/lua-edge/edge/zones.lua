-- Loads zones.json, which maps each zone's name to its settings. Only "hosts" is required.
--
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

local find, sub = string.find, string.sub

local function header_rule(rule, matches)
    -- Two arrays, because they compile to tighter loops than pairs().
    local names, values = {}, {}
    for name, value in pairs(rule.set or {}) do
        names[#names + 1], values[#values + 1] = name, value
    end
    return { matches = matches, names = names, values = values, remove = rule.remove or {} }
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

local function compile_zone(name, settings, compiled)
    for key in pairs(settings) do
        if key ~= "hosts" and not products[key] then
            error(("no product is named %q"):format(key), 0)
        end
    end
    local zone = {}
    for product, compile_rule in pairs(products) do
        zone[product] = {}
        for i, rule in ipairs(settings[product] or {}) do
            zone[product][i] = compile_rule(rule, conditions.compile(rule.when, compiled), name .. ":" .. i)
        end
    end
    return zone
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
    local file = assert(io.open(path, "rb"))
    local all = cjson.decode(file:read("*a"))
    file:close()

    local by_host, compiled = {}, {}
    for name, settings in pairs(all) do
        local ok, zone = pcall(compile_zone, name, settings, compiled)
        if not ok then
            error(("%s: zone %q: %s"):format(path, name, zone), 0)
        end
        for _, host in ipairs(settings.hosts) do
            by_host[host:lower()] = zone
        end
    end

    return function(host)
        return by_host[host] or find_wildcard(by_host, host)
    end
end

return zones

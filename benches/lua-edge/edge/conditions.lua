-- Compiles a rule's condition into a closure over the request's fields.
--
-- A condition is [OPERATOR, FIELD, VALUE], ["and", A, B], ["or", A, B] or ["not", A].

local cjson = require "cjson"
local fields = require "edge.fields"
local networks = require "edge.networks"

local find, re_find = string.find, ngx.re.find

local comparisons = {}

function comparisons.eq(key, value)
    return function(request) return request[key] == value end
end

function comparisons.ge(key, value)
    return function(request) return request[key] >= value end
end

function comparisons.contains(key, value)
    return function(request) return find(request[key], value, 1, true) ~= nil end
end

-- find() rather than sub(), which would make a string for each rule and request.
function comparisons.starts_with(key, value)
    return function(request) return find(request[key], value, 1, true) == 1 end
end

function comparisons.ends_with(key, value)
    return function(request) return find(request[key], value, -#value, true) ~= nil end
end

function comparisons.matches(key, pattern)
    local _, _, invalid = re_find("", pattern)
    if invalid then
        error(invalid, 0)
    end
    return function(request)
        local from, _, err = re_find(request[key], pattern, "jo")
        if err then
            error(err) -- a 500, rather than a firewall rule that is skipped
        end
        return from ~= nil
    end
end

comparisons["in"] = function(key, values)
    if key == "address" then
        local set, contains = networks.new(values), networks.contains
        return function(request) return contains(set, request.address) end
    end
    local set = {}
    for _, value in ipairs(values) do
        set[value] = true
    end
    return function(request) return set[request[key]] == true end
end

local connectives = {
    ["and"] = function(a, b) return function(request) return a(request) and b(request) end end,
    ["or"] = function(a, b) return function(request) return a(request) or b(request) end end,
    ["not"] = function(a) return function(request) return not a(request) end end,
}

local function always()
    return true
end

local conditions = {}

-- Zones repeat each other's conditions, so equal ones share a closure through the table `compiled`.
function conditions.compile(condition, compiled)
    if condition == nil then
        return always
    end
    local text = cjson.encode(condition)
    if compiled[text] then
        return compiled[text]
    end

    local operator, left, right = unpack(condition)
    if connectives[operator] then
        compiled[text] = connectives[operator](conditions.compile(left, compiled), conditions.compile(right, compiled))
    elseif comparisons[operator] then
        compiled[text] = comparisons[operator](fields.key(left), right)
    else
        error(("no operator is named %q"):format(operator), 0)
    end
    return compiled[text]
end

return conditions

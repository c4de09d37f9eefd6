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
--
-- Its keys must be short. LuaJIT hashes only samples of a string of 128 bytes or more, so those that differ in little
-- but a zone's name fall into one bucket, and loading takes time quadratic in the number of zones. A compiled
-- part therefore stands in a key by its address.
function conditions.compile(condition, compiled)
    if condition == nil then
        return always
    end
    local operator, left, right = unpack(condition)
    local build, key = connectives[operator]
    if build then
        left, right = conditions.compile(left, compiled), conditions.compile(right, compiled)
        key = ("%s %p %p"):format(operator, left, right)
    elseif comparisons[operator] then
        build, left = comparisons[operator], fields.key(left)
        key = conditions.short(cjson.encode(condition))
    else
        error(("no operator is named %q"):format(operator), 0)
    end
    compiled[key] = compiled[key] or build(left, right)
    return compiled[key]
end

function conditions.short(text)
    return #text < 128 and text or ngx.sha1_bin(text)
end

return conditions

-- The fields that rules read. Each is fetched from NGINX on first use, at most once in a phase.

local clear = require "table.clear"

local ngx = ngx
local var, get_method = ngx.var, ngx.req.get_method

local readers = {
    address = function() return var.binary_remote_addr end,
    cookie = function() return var.http_cookie or "" end,
    host = function() return var.host end,
    method = function() return get_method() end,
    path = function() return var.uri end,
    query = function() return var.args or "" end,
    referer = function() return var.http_referer or "" end,
    status = function() return ngx.status end,
    user_agent = function() return var.http_user_agent or "" end,
}

local KEYS = {
    ["http.cookie"] = "cookie",
    ["http.host"] = "host",
    ["http.referer"] = "referer",
    ["http.request.method"] = "method",
    ["http.request.uri.path"] = "path",
    ["http.request.uri.query"] = "query",
    ["http.response.code"] = "status",
    ["http.user_agent"] = "user_agent",
    ["ip.src"] = "address",
}

-- No handler yields while it holds this table, so one serves every request.
local request = setmetatable({}, {
    __index = function(self, key)
        local value = readers[key](self)
        self[key] = value
        return value
    end,
})

local fields = {}

-- Returns the current request's fields, with nothing kept from an earlier phase.
function fields.reset()
    clear(request)
    return request
end

-- Returns the key of a field that is spelled as in the Rules language. A missing header reads as "".
function fields.key(field)
    if KEYS[field] then
        return KEYS[field]
    end

    local inner = field:match("^lower%((.+)%)$")
    local name = field:match('^http%.request%.headers%["([%w-]+)"%]%[0%]$')
    if inner then
        local key = fields.key(inner)
        readers[field] = function(self) return self[key]:lower() end
    elseif name then
        local variable = "http_" .. name:gsub("-", "_")
        readers[field] = function() return var[variable] or "" end
    else
        error(("no field is named %q"):format(field), 0)
    end
    return field
end

return fields

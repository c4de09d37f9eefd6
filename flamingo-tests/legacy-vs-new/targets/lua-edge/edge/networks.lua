-- Sets of IPv4 and IPv6 networks, as a trie with one level for each byte of the address.

local ffi = require "ffi"

ffi.cdef "int inet_pton(int family, const char *text, void *address);"

local byte = string.byte
local AF_INET, AF_INET6 = 2, 10

local function parse(network)
    local text, bits = network:match("^(.+)/(%d+)$")
    text = text or network
    local size = text:find(":", 1, true) and 16 or 4
    local address = ffi.new("uint8_t[16]")
    bits = tonumber(bits) or size * 8
    if ffi.C.inet_pton(size == 4 and AF_INET or AF_INET6, text, address) ~= 1 or bits > size * 8 then
        error(("%q is not a network"):format(network), 0)
    end
    return ffi.string(address, size), bits
end

-- A child that is `true` holds every address below it.
local function insert(node, address, bits)
    local depth = 1
    while bits > 8 do
        local step = byte(address, depth)
        if node[step] == true then
            return
        end
        node[step] = node[step] or {}
        node, depth, bits = node[step], depth + 1, bits - 8
    end
    local span = 2 ^ (8 - bits)
    local first = byte(address, depth) - byte(address, depth) % span
    for step = first, first + span - 1 do
        node[step] = true
    end
end

local networks = {}

function networks.new(list)
    local set = { [4] = {}, [16] = {} }
    for _, network in ipairs(list) do
        local address, bits = parse(network)
        insert(set[#address], address, bits)
    end
    return set
end

-- `address` is in binary form, as in $binary_remote_addr.
function networks.contains(set, address)
    local node, depth = set[#address], 1
    while node and node ~= true do
        node, depth = node[byte(address, depth)], depth + 1
    end
    return node == true
end

return networks

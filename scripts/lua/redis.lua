---@meta
-- The types of what Redis adds to Lua, for lua-language-server.

---@type string[]
KEYS = {}
---@type string[]
ARGV = {}

redis = {}

---@param command string
---@param ... string|number
---@return any
function redis.call(command, ...) end

-- Returns an error as a table with the field `err`.
---@param command string
---@param ... string|number
---@return any
function redis.pcall(command, ...) end

struct = {}

---@param format string
---@param ... number
---@return string
function struct.pack(format, ...) end

-- The values, and then the position after them.
---@param format string
---@param bytes string
---@param position integer?
---@return any ...
function struct.unpack(format, bytes, position) end

cmsgpack = {}

---@param value any
---@return string
function cmsgpack.pack(value) end

---@param bytes string
---@return any
function cmsgpack.unpack(bytes) end

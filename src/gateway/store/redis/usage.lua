-- Writes one of the usage ledger's hashes, at KEYS[1], and gives it a life of ARGV[2] milliseconds.
--
-- ARGV[1] is the verb, and pairs of a field and its value follow the life:
--   set    sets the fields.
--   add    sets them only if the hash does not exist.
--   merge  raises each of the numbers in a field to that in the value. The first pair is the stamp,
--          which is set only if a field is new.
--   mend   merges, and sets the stamp in any case.

---@param old string
---@param new string
---@return string
local function merged(old, new)
  local next_old = old:gmatch('%d+')
  return (new:gsub('%d+', function(number)
    local before = next_old()
    return before and #before < 16 and tonumber(before) > tonumber(number) and before or number
  end))
end

local verb = ARGV[1]
if verb == 'add' and redis.call('HGET', KEYS[1], ARGV[3]) then
  return 0
end
local merges = verb == 'merge' or verb == 'mend'
local is_news = verb == 'mend'
for i = merges and 5 or 3, #ARGV, 2 do
  local old = merges and redis.call('HGET', KEYS[1], ARGV[i])
  is_news = is_news or (merges and not old)
  redis.call('HSET', KEYS[1], ARGV[i], old and merged(old, ARGV[i + 1]) or ARGV[i + 1])
end
if is_news then
  redis.call('HSET', KEYS[1], ARGV[3], ARGV[4])
end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return 1

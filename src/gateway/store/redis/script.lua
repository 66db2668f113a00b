-- The limits of src/limit, in Redis. One call carries the operations of many requests.
--
-- KEYS[i] is the key of the i-th operation packed in ARGV[1]; op.rs has both layouts. ARGV[2] is when
-- the gateway stops waiting. The reply ends with the time.
--
-- Format 1 of a key is a hash: `s` is the algorithm's four numbers, the units held and when a hold
-- may next have expired; `h<id>` is a hold; `b` is the ban record; a number is a sliding log's charge;
-- `c` is the number of each gateway's last late charge, as pairs of its id and that number.

---@class Op
---@field verb integer
---@field algorithm Algorithm
---@field ends_group boolean
---@field is_dry boolean
---@field holds_count boolean
---@field checks_ban boolean
---@field period number Zero for the calendar month.
---@field capacity number
---@field interval number In nanoseconds.
---@field cost number
---@field extra number A hold's id, the size of a lease, or a late charge's number.
---@field lease number The size of a lease, or zero.
---@field lag number For a late charge, its time.
---@field sender number The gateway that sends a late charge.
---@field ban number[] After, within, duration and the longest duration.
---@field record Record
---@field status integer
---@field granted number

---@class Record
---@field key string
---@field a number
---@field b number
---@field c number
---@field d number
---@field held number
---@field sweep_at number
---@field ban number[]? Until when, for how long, and when each strike ends.
---@field is_changed boolean?
---@field was_foreign boolean?
---@field op Op

local algorithms = require('algorithms')
local now, digits, pair = algorithms.now, algorithms.digits, algorithms.pair
local ceil, min, max = math.ceil, math.min, math.max

local SPEND, HOLD, SETTLE, RENEW, REFUSE, STRIKE = 1, 2, 3, 4, 5, 6
local LOOK, SET, PARDON, CHARGE = 7, 8, 9, 10
local FITS, FULL, BUSY, BANNED, FAILED, NEWLY_BANNED = 0, 1, 2, 3, 4, 5
local SECOND, DAY = 1e6, 86400e6
local HOLD_LIFE = 10 * SECOND
local EXPIRY_SLACK = SECOND
local MAX_SENDERS = 1024

-- A Redis that was frozen runs calls whose requests have been decided without it, maybe in
-- another window. The gateway charges those that passed.
local is_late = now > tonumber(ARGV[2])

-- Frees the holds of gateways that have stopped renewing them.
---@param r Record
local function sweep(r)
  local fields = redis.call('HGETALL', r.key)
  r.held, r.sweep_at, r.is_changed = 0, now + HOLD_LIFE, true
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 1) == 'h' then
      local units, expires_at = pair(fields[i + 1])
      if expires_at <= now then
        redis.call('HDEL', r.key, fields[i])
      else
        r.held, r.sweep_at = r.held + units, min(r.sweep_at, expires_at)
      end
    end
  end
end

---@param key string
---@param op Op
---@return Record
local function fresh(key, op)
  return { key = key, a = 0, b = 0, c = 0, d = 0, held = 0, sweep_at = 0, op = op }
end

---@type table<string, Record>
local records = {}

---@param key string
---@param op Op
---@return Record
local function load(key, op)
  local r = fresh(key, op)
  local stored = redis.pcall('HMGET', key, 's', 'b')
  local _, ban = pcall(cmsgpack.unpack, stored[2] or '')
  local has_ban = type(ban) == 'table' and type(ban[1]) == 'number' and type(ban[2]) == 'number'
  if stored.err or (stored[1] and #stored[1] ~= 48) or (stored[2] and not has_ban) then
    -- Left there, it would fail every request with this key for good.
    redis.call('DEL', key)
    r.was_foreign = true
  elseif stored[1] then
    r.a, r.b, r.c, r.d, r.held, r.sweep_at = struct.unpack('<dddddd', stored[1])
    r.ban = has_ban and ban or nil
    if r.held > 0 and now >= r.sweep_at then
      sweep(r)
    end
  end
  records[key] = r
  return r
end

---@param r Record
local function save(r)
  local keep_until = max(r.op.algorithm.rests_at(r, r.op), r.held > 0 and now + HOLD_LIFE or now)
  local state = struct.pack('<dddddd', r.a, r.b, r.c, r.d, r.held, r.sweep_at)
  if r.ban then
    keep_until = max(keep_until, r.ban[1] + DAY, r.ban[#r.ban])
    redis.call('HSET', r.key, 's', state, 'b', cmsgpack.pack(r.ban))
  else
    redis.call('HSET', r.key, 's', state)
  end
  redis.call('PEXPIRE', r.key, digits(ceil(min(keep_until - now + EXPIRY_SLACK, 1e16) / 1000)))
end

-- Sets the units that one request holds; none releases them. Doing it twice changes nothing.
---@param r Record
---@param op Op
---@param units number
local function set_hold(r, op, units)
  local field = 'h' .. digits(op.extra)
  local before = op.verb ~= HOLD and redis.call('HGET', r.key, field)
  if r.held == 0 then
    r.sweep_at = now + HOLD_LIFE
  end
  r.held = max(r.held - pair(before), 0) + units
  if units > 0 then
    redis.call('HSET', r.key, field, struct.pack('<dd', units, now + HOLD_LIFE))
  elseif before then
    redis.call('HDEL', r.key, field)
  end
end

---@param r Record
---@param op Op
---@return number
local function banned_until(r, op)
  return op.checks_ban and r.ban and r.ban[1] or 0
end

-- Counts a refusal, and says whether it began a ban.
---@param r Record
---@param op Op
---@return boolean
local function strike(r, op)
  local after, within, duration, longest = op.ban[1], op.ban[2], op.ban[3], op.ban[4]
  local old = r.ban or { 0, 0 }
  if old[1] > now then
    return false
  end
  local ban = { old[1], old[2] }
  for i = 3, #old do
    ban[#ban + 1] = old[i] > now and old[i] or nil
  end
  ban[#ban + 1] = now + within
  if #ban - 2 >= after then
    duration = max(min(now < old[1] + DAY and old[2] * 2 or 0, longest), duration)
    ban = { now + duration, duration }
  end
  r.ban = ban
  return #ban == 2
end

---@param op Op
---@return integer
local function judge(op)
  local r = op.record
  local room = op.capacity - op.algorithm.used(r, op)
  if r.was_foreign or is_late then
    return FAILED
  elseif banned_until(r, op) > now then
    return BANNED
  elseif op.cost == 0 or op.cost + r.held <= room then
    return FITS
  end
  return op.cost <= room and BUSY or FULL
end

-- Replaces what the key has used. What requests under way hold stays theirs.
---@param r Record
---@param op Op
local function set_used(r, op)
  if r.held == 0 then
    redis.call('DEL', r.key)
  elseif op.algorithm.drop_fields then
    op.algorithm.drop_fields(r)
  end
  r.a, r.b, r.c, r.d = 0, 0, 0, 0
  op.algorithm.advance(r, op)
  if op.cost > 0 then
    op.algorithm.spend(r, op, op.cost)
  end
end

-- Says whether a late charge is new. A gateway sends one again if the reply was lost.
---@param r Record
---@param op Op
---@return boolean
local function take_number(r, op)
  local old, kept = redis.call('HGET', r.key, 'c') or '', { struct.pack('<dd', op.sender, op.extra) }
  for at = 1, #old - 15, 16 do
    local entry = string.sub(old, at, at + 15)
    local sender, number = pair(entry)
    if sender == op.sender and number >= op.extra then
      return false
    elseif sender ~= op.sender and #kept < MAX_SENDERS then
      kept[#kept + 1] = entry
    end
  end
  redis.call('HSET', r.key, 'c', table.concat(kept))
  return true
end

---@param op Op
---@param may_take boolean
local function apply(op, may_take)
  local r, algorithm, verb = op.record, op.algorithm, op.verb
  local takes = may_take and op.status == FITS and op.cost > 0
  if verb == SPEND and takes then
    op.granted = max(op.cost, min(op.lease, op.capacity - algorithm.used(r, op) - r.held))
    algorithm.spend(r, op, op.granted)
  elseif verb == RENEW or (verb == HOLD and takes) then
    op.granted = op.cost
    set_hold(r, op, op.cost)
  elseif verb == SETTLE then
    set_hold(r, op, 0)
    if op.cost > 0 and op.status ~= FAILED then
      algorithm.spend(r, op, op.cost)
    end
  elseif verb == CHARGE and op.status ~= FAILED then
    if take_number(r, op) then
      algorithm.spend_late(r, op, op.cost, min(op.lag, now))
    end
  elseif verb == REFUSE then
    algorithm.refuse(r, op, op.cost)
  elseif verb == STRIKE then
    op.status = strike(r, op) and NEWLY_BANNED or judge(op)
  elseif verb == SET then
    set_used(r, op)
  elseif verb == PARDON then
    r.ban = nil
    redis.call('HDEL', r.key, 'b')
  else
    return
  end
  r.is_changed = true
end

---@param op Op
---@return string
local function answer(op)
  local r, algorithm = op.record, op.algorithm
  local used = algorithm.used(r, op)
  local room = max(op.capacity - used, 0)
  local remaining = max(room - r.held, 0)
  local next_at = used > 0 and algorithm.ready_at(r, op, room + 1) or now
  local reset_at = algorithm.resets_at and algorithm.resets_at(r) or algorithm.rests_at(r, op)
  local retry_at = now
  if op.cost > 0 and op.cost > remaining then
    retry_at = algorithm.ready_at(r, op, op.cost + (op.holds_count and r.held or 0))
  end
  local banned = banned_until(r, op)
  if banned > now then
    retry_at, reset_at = max(retry_at, banned), max(reset_at, banned)
    remaining, next_at = 0, retry_at
  end
  local lease_end = op.lease > 0 and algorithm.lease_end(r, op) or max(banned, now)
  return struct.pack('<Bdddddd', op.status, op.granted, remaining,
    next_at - now, reset_at - now, retry_at - now, lease_end - now)
end

---@param position integer
---@return Op, integer
local function read_op(position)
  local verb, kind, flags, op_period, capacity, interval, cost, extra, lag, after =
    struct.unpack('<BBBdddddd', ARGV[1], position)
  local op = {
    verb = verb, algorithm = algorithms.by_number[kind], status = FITS, granted = 0,
    ends_group = flags % 2 >= 1, is_dry = flags % 4 >= 2, holds_count = flags % 8 >= 4, checks_ban = flags >= 8,
    period = op_period, capacity = capacity, interval = interval, cost = cost, extra = extra, lag = lag,
    lease = verb == SPEND and extra or 0,
  }
  if verb == STRIKE then
    op.ban = { struct.unpack('<dddd', ARGV[1], after) }
    after = op.ban[5]
  elseif verb == CHARGE then
    op.sender, after = struct.unpack('<d', ARGV[1], after)
  end
  return op, after
end

-- A group is one request's operations. It takes from all of its keys or from none.
local answers, group, all_fit, position = {}, {}, true, 1
for _, key in ipairs(KEYS) do
  local op
  op, position = read_op(position)
  op.record = records[key] or load(key, op)
  if op.verb == LOOK and not op.algorithm.drop_fields then
    -- Only a copy is brought to this rule. A log is the same under any, and must store what it drops.
    op.record = setmetatable({}, { __index = op.record })
  end
  op.algorithm.advance(op.record, op)
  op.status = judge(op)
  all_fit = all_fit and (op.status == FITS or op.status == FAILED or op.is_dry)
  group[#group + 1] = op
  if op.ends_group then
    for _, member in ipairs(group) do
      apply(member, all_fit)
      answers[#answers + 1] = answer(member)
    end
    group, all_fit = {}, true
  end
end
for _, key in ipairs(KEYS) do
  if records[key].is_changed then
    records[key].is_changed = false
    save(records[key])
  end
end
answers[#answers + 1] = struct.pack('<d', now)
return table.concat(answers)

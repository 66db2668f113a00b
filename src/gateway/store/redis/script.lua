-- The limits of src/limit, in Redis. One call carries the operations of many requests.
--
-- KEYS[i] is the key of the i-th operation packed in ARGV[1]; op.rs has both layouts. ARGV[2] is when
-- the gateway stops waiting. The reply ends with the time.
--
-- Format 1 of a key is a hash: `s` is the algorithm's four numbers, the units held and when a hold
-- may next have expired; `h<id>` is a hold; `b` is the ban record; a number is a sliding log's charge;
-- `c` is the number of each gateway's last late charge, as pairs of its id and that number.

-- Operations that are packed alike share one table, which therefore never changes.
---@class Op
---@field size integer Of its packed form.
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

---@class Record
---@field key string
---@field a number
---@field b number
---@field c number
---@field d number
---@field held number
---@field sweep_at number
---@field ban number[]|false Until when, for how long, and when each strike ends.
---@field is_changed boolean
---@field was_foreign boolean
---@field op Op

local algorithms = require('algorithms')
local now, digits, pair = algorithms.now, algorithms.digits, algorithms.pair
local ceil, min, max = math.ceil, math.min, math.max
local call, pack, unpack_at = redis.call, struct.pack, struct.unpack

local SPEND, HOLD, SETTLE, RENEW, REFUSE, STRIKE = 1, 2, 3, 4, 5, 6
local LOOK, SET, PARDON, CHARGE = 7, 8, 9, 10
local FITS, FULL, BUSY, BANNED, FAILED, NEWLY_BANNED = 0, 1, 2, 3, 4, 5
local SECOND, DAY = 1e6, 86400e6
local HOLD_LIFE = 10 * SECOND
local EXPIRY_SLACK = SECOND
local MAX_SENDERS = 1024
local OP_SIZE = 51

-- A Redis that was frozen runs calls whose requests have been decided without it, maybe in
-- another window. The gateway charges those that passed.
local is_late = now > tonumber(ARGV[2])

-- Frees the holds of gateways that have stopped renewing them.
---@param r Record
local function sweep(r)
  local fields = call('HGETALL', r.key)
  r.held, r.sweep_at, r.is_changed = 0, now + HOLD_LIFE, true
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 1) == 'h' then
      local units, expires_at = pair(fields[i + 1])
      if expires_at <= now then
        call('HDEL', r.key, fields[i])
      else
        r.held, r.sweep_at = r.held + units, min(r.sweep_at, expires_at)
      end
    end
  end
end

-- Nil for what is no ban record.
---@param packed string
---@return number[]?
local function read_ban(packed)
  local _, ban = pcall(cmsgpack.unpack, packed)
  return type(ban) == 'table' and type(ban[1]) == 'number' and type(ban[2]) == 'number' and ban or nil
end

---@type table<string, Record>
local records = {}

---@param key string
---@param op Op
---@return Record
local function load(key, op)
  -- It has every field from the start, since a table that grows is built anew.
  local r = {
    key = key, op = op, a = 0, b = 0, c = 0, d = 0, held = 0, sweep_at = 0,
    ban = false, is_changed = false, was_foreign = false,
  }
  local stored = redis.pcall('HMGET', key, 's', 'b')
  local state, ban = stored[1], stored[2] and read_ban(stored[2])
  if stored.err or (state and #state ~= 48) or ban == nil then
    -- Left there, it would fail every request with this key for good.
    call('DEL', key)
    r.was_foreign = true
  elseif state then
    r.a, r.b, r.c, r.d, r.held, r.sweep_at = unpack_at('<dddddd', state)
    r.ban = ban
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
  local state, ban = pack('<dddddd', r.a, r.b, r.c, r.d, r.held, r.sweep_at), r.ban
  if ban then
    keep_until = max(keep_until, ban[1] + DAY, ban[#ban])
    call('HSET', r.key, 's', state, 'b', cmsgpack.pack(ban))
  else
    call('HSET', r.key, 's', state)
  end
  call('PEXPIRE', r.key, digits(ceil(min(keep_until - now + EXPIRY_SLACK, 1e16) / 1000)))
end

-- Sets the units that one request holds; none releases them. Doing it twice changes nothing.
---@param r Record
---@param op Op
---@param units number
local function set_hold(r, op, units)
  local field = 'h' .. digits(op.extra)
  local before = op.verb ~= HOLD and call('HGET', r.key, field)
  if r.held == 0 then
    r.sweep_at = now + HOLD_LIFE
  end
  r.held = max(r.held - pair(before), 0) + units
  if units > 0 then
    call('HSET', r.key, field, pack('<dd', units, now + HOLD_LIFE))
  elseif before then
    call('HDEL', r.key, field)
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

---@param r Record
---@param op Op
---@return integer
local function judge(r, op)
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
    call('DEL', r.key)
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
  local old, kept = call('HGET', r.key, 'c') or '', { pack('<dd', op.sender, op.extra) }
  for at = 1, #old - 15, 16 do
    local entry = string.sub(old, at, at + 15)
    local sender, number = pair(entry)
    if sender == op.sender and number >= op.extra then
      return false
    elseif sender ~= op.sender and #kept < MAX_SENDERS then
      kept[#kept + 1] = entry
    end
  end
  call('HSET', r.key, 'c', table.concat(kept))
  return true
end

---@param r Record
---@param op Op
---@param status integer
---@param may_take boolean
---@return integer status, number granted
local function apply(r, op, status, may_take)
  local algorithm, verb, granted = op.algorithm, op.verb, 0
  local takes = may_take and status == FITS and op.cost > 0
  if verb == SPEND and takes then
    granted = op.lease > 0 and max(op.cost, min(op.lease, op.capacity - algorithm.used(r, op) - r.held)) or op.cost
    algorithm.spend(r, op, granted)
  elseif verb == RENEW or (verb == HOLD and takes) then
    granted = op.cost
    set_hold(r, op, op.cost)
  elseif verb == SETTLE then
    set_hold(r, op, 0)
    if op.cost > 0 and status ~= FAILED then
      algorithm.spend(r, op, op.cost)
    end
  elseif verb == CHARGE and status ~= FAILED then
    if take_number(r, op) then
      algorithm.spend_late(r, op, op.cost, min(op.lag, now))
    end
  elseif verb == REFUSE then
    algorithm.refuse(r, op, op.cost)
  elseif verb == STRIKE then
    status = strike(r, op) and NEWLY_BANNED or judge(r, op)
  elseif verb == SET then
    set_used(r, op)
  elseif verb == PARDON then
    r.ban = false
    call('HDEL', r.key, 'b')
  else
    return status, 0
  end
  r.is_changed = true
  return status, granted
end

---@param r Record
---@param op Op
---@param status integer
---@param granted number
---@return string
local function answer(r, op, status, granted)
  local algorithm = op.algorithm
  local used = algorithm.used(r, op)
  local room = used < op.capacity and op.capacity - used or 0
  local remaining = r.held < room and room - r.held or 0
  local next_at = used > 0 and algorithm.ready_at(r, op, room + 1) or now
  local reset_at = algorithm.resets_at and algorithm.resets_at(r) or algorithm.rests_at(r, op)
  local retry_at, lease_end = now, now
  if op.cost > 0 and op.cost > remaining then
    retry_at = algorithm.ready_at(r, op, op.cost + (op.holds_count and r.held or 0))
  end
  local banned = banned_until(r, op)
  if banned > now then
    retry_at, reset_at = max(retry_at, banned), max(reset_at, banned)
    remaining, next_at, lease_end = 0, retry_at, banned
  end
  if op.lease > 0 then
    lease_end = algorithm.lease_end(r, op)
  end
  return pack('<Bdddddd', status, granted, remaining, next_at - now, reset_at - now, retry_at - now, lease_end - now)
end

local packed_ops = ARGV[1]

---@type table<string, Op>
local known_ops = {}

---@param position integer
---@param packed string Its first `OP_SIZE` bytes.
---@return Op
local function read_op(position, packed)
  local verb, kind, flags, op_period, capacity, interval, cost, extra, lag = unpack_at('<BBBdddddd', packed)
  local op = {
    size = OP_SIZE, verb = verb, algorithm = algorithms.by_number[kind],
    ends_group = flags % 2 >= 1, is_dry = flags % 4 >= 2, holds_count = flags % 8 >= 4, checks_ban = flags >= 8,
    period = op_period, capacity = capacity, interval = interval, cost = cost, extra = extra, lag = lag,
    lease = verb == SPEND and extra or 0,
  }
  if verb == STRIKE then
    op.ban, op.size = { unpack_at('<dddd', packed_ops, position + OP_SIZE) }, OP_SIZE + 32
  elseif verb == CHARGE then
    op.sender, op.size = unpack_at('<d', packed_ops, position + OP_SIZE), OP_SIZE + 8
  else
    known_ops[packed] = op
  end
  return op
end

-- A group is one request's operations. It takes from all of its keys or from none.
local group_ops, group_records, group_statuses, members, all_fit = {}, {}, {}, 0, true
local answers, position, sub, keys = {}, 1, string.sub, KEYS
for i = 1, #keys do
  local packed = sub(packed_ops, position, position + OP_SIZE - 1)
  local op = known_ops[packed] or read_op(position, packed)
  local r = records[keys[i]] or load(keys[i], op)
  if op.verb == LOOK and not op.algorithm.drop_fields then
    -- Only a copy is brought to this rule. A log is the same under any, and must store what it drops.
    r = setmetatable({}, { __index = r })
  end
  op.algorithm.advance(r, op)
  local status = judge(r, op)
  all_fit = all_fit and (status == FITS or status == FAILED or op.is_dry)
  members, position = members + 1, position + op.size
  group_ops[members], group_records[members], group_statuses[members] = op, r, status
  if op.ends_group then
    for member = 1, members do
      r, op = group_records[member], group_ops[member]
      answers[i - members + member] = answer(r, op, apply(r, op, group_statuses[member], all_fit))
    end
    members, all_fit = 0, true
  end
end
for i = 1, #keys do
  local r = records[keys[i]]
  if r.is_changed then
    r.is_changed = false
    save(r)
  end
end
answers[#answers + 1] = pack('<d', now)
return table.concat(answers)

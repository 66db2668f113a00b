-- The limits of src/limit, in Redis. One call carries the operations of many requests.
--
-- KEYS[i] is the key of the i-th operation packed in ARGV[1]; op.rs has both layouts. Times are
-- microseconds on Redis's clock, since Lua's numbers are exact only up to 2^53.
--
-- Format 1 of a key is a hash: `s` is the algorithm's four numbers, the units held and when a hold
-- may next have expired; `h<id>` is a hold; `b` is the ban record; a number is a sliding log's charge.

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
---@field extra number A hold's id, or the size of a lease.
---@field lag number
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

---@class Algorithm
---@field advance fun(r: Record, op: Op)
---@field used fun(r: Record, op: Op): number
---@field ready_at fun(r: Record, op: Op, units: number): number
---@field spend fun(r: Record, op: Op, units: number)
---@field refuse fun(r: Record, op: Op, units: number)
---@field rests_at fun(r: Record, op: Op): number
---@field lease_end fun(r: Record, op: Op): number

local SPEND, HOLD, SETTLE, RENEW, REFUSE, STRIKE = 1, 2, 3, 4, 5, 6
local FITS, FULL, BUSY, BANNED, FAILED, NEWLY_BANNED = 0, 1, 2, 3, 4, 5
local SECOND, DAY = 1e6, 86400e6
local HOLD_LIFE = 10 * SECOND
local EXPIRY_SLACK = SECOND
local CATCH_UP_NANOS = 20e6

local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local time = redis.call('TIME')
local now = time[1] * SECOND + time[2]

---@param number number
---@return string
local function digits(number)
  return string.format('%.0f', number)
end

-- A charge or a hold. One that is missing or spoilt reads as long expired, and so heals.
---@param packed string|false
---@return number, number
local function pair(packed)
  if not packed or #packed ~= 16 then
    return 0, 0
  end
  local first, second = struct.unpack('<dd', packed)
  return first, second
end

---@param op Op
---@return number
local function period(op)
  return op.period > 0 and op.period or 31 * DAY
end

-- The start of the next window. Years start in March here, which puts the leap day last.
---@param op Op
---@return number
local function boundary(op)
  if op.period > 0 then
    return (floor(now / op.period) + 1) * op.period
  end
  local today = floor(now / DAY)
  local year = floor(today / 366) + 1969
  while true do
    local march = year * 365 + floor(year / 4) - floor(year / 100) + floor(year / 400) - 719468
    for month = 0, 11 do
      local first = march + floor((153 * month + 2) / 5)
      if first > today then
        return first * DAY
      end
    end
    year = year + 1
  end
end

-- a: tokens used. b: nanoseconds gone towards the next one. c: as of when. d: at what interval.
local bucket = {}

function bucket.advance(r, op)
  if r.d > 0 then
    r.b = r.b + max(now - r.c, 0) * 1000
    local back = min(floor(r.b / r.d), r.a)
    r.a, r.b = r.a - back, r.b - back * r.d
    if r.a == 0 then
      r.b = min(r.b, CATCH_UP_NANOS)
    elseif r.d ~= op.interval then
      r.b, r.is_changed = floor(r.b / r.d * op.interval), true
    end
  end
  r.c, r.d = now, op.interval
end

function bucket.used(r)
  return r.a
end

function bucket.ready_at(r, op, units)
  local short = r.a + units - op.capacity
  return short <= 0 and now or now + ceil((short * op.interval - (r.a > 0 and r.b or 0)) / 1000)
end

function bucket.spend(r, op, units)
  -- Time at rest earns nothing, except for a waiter that was due before it could ask.
  if r.a == 0 then
    r.b = min(r.b, op.lag * 1000)
  end
  r.a = r.a + units
  bucket.advance(r, op)
end

function bucket.refuse(r, op, units)
  if r.a + units <= op.capacity then
    bucket.spend(r, op, units)
  elseif r.a <= op.capacity then
    r.a, r.b = op.capacity, 0
  end
end

function bucket.rests_at(r)
  return r.a > 0 and now + ceil((r.a * r.d - r.b) / 1000) or now
end

function bucket.lease_end(r)
  return max(bucket.rests_at(r), now + SECOND)
end

-- a: the count. b: the window's end.
local fixed = {}

function fixed.advance(r, op)
  if now >= r.b then
    r.a, r.b = 0, boundary(op)
  elseif r.b - now > period(op) then
    r.b, r.is_changed = boundary(op), true
  end
end

function fixed.used(r)
  return r.a
end

function fixed.ready_at(r, op, units)
  return r.a + units <= op.capacity and now or r.b
end

function fixed.spend(r, _, units)
  r.a = r.a + units
end

function fixed.refuse(r, op, units)
  r.a = max(r.a, min(r.a + units, op.capacity))
end

function fixed.rests_at(r)
  return r.a > 0 and r.b or now
end

function fixed.lease_end(r)
  return r.b
end

-- a: this window's count. b: its end. c: the last window's count. d: the period.
local counter = { spend = fixed.spend, refuse = fixed.refuse, lease_end = fixed.lease_end }

function counter.advance(r, op)
  if now >= r.b + r.d then
    r.a, r.b, r.c, r.d = 0, boundary(op), 0, op.period
  elseif now >= r.b then
    r.a, r.b, r.c = 0, r.b + r.d, r.a
  end
  if r.d ~= op.period then
    r.a, r.b, r.c, r.d, r.is_changed = counter.used(r), boundary(op), 0, op.period, true
  end
end

function counter.used(r)
  return r.a + ceil(r.c * min(r.b - now, r.d) / r.d)
end

function counter.ready_at(r, op, units)
  local ends, spare, previous = r.b, op.capacity - r.a - units, r.c
  if spare < 0 then
    ends, spare, previous = r.b + r.d, max(op.capacity - units, 0), r.a
  end
  return max(ends - (previous <= spare and r.d or floor(spare * r.d / previous)), now)
end

function counter.rests_at(r)
  return r.a > 0 and r.b + r.d or (r.c > 0 and r.b or now)
end

-- a: the running total. b: how much of it is forgotten. c, d: charges c + 1 to d are kept.
local log = {}

---@param r Record
---@param index number
---@return number expires_at, number total
local function charge(r, index)
  return pair(redis.call('HGET', r.key, digits(index)))
end

---@param r Record
---@param up_to_total number
local function forget(r, up_to_total)
  r.b = max(r.b, up_to_total)
  while r.c < r.d do
    local expires_at, total = charge(r, r.c + 1)
    if expires_at > now and total > r.b then
      return
    end
    r.b, r.c, r.is_changed = max(r.b, total), r.c + 1, true
    redis.call('HDEL', r.key, digits(r.c))
  end
  r.b = r.a
end

function log.advance(r)
  forget(r, 0)
end

function log.used(r)
  return r.a - r.b
end

function log.ready_at(r, op, units)
  local must_expire = r.a + min(units, op.capacity) - op.capacity
  if must_expire <= r.b then
    return now
  end
  local low, high = r.c + 1, r.d
  while low < high do
    local middle = floor((low + high) / 2)
    if select(2, charge(r, middle)) < must_expire then
      low = middle + 1
    else
      high = middle
    end
  end
  return (charge(r, low))
end

function log.spend(r, op, units)
  -- A lease may be used until it ends, so it counts for a whole period from then.
  local from = op.verb == SPEND and op.extra > op.cost and log.lease_end(r, op) or now
  local last = log.rests_at(r)
  r.a, r.d = r.a + units, r.d + (last >= from + op.period and 0 or 1)
  redis.call('HSET', r.key, digits(r.d), struct.pack('<dd', max(last, from + op.period), r.a))
end

function log.refuse(r, op, units)
  local keep = max(r.a - r.b, op.capacity)
  log.spend(r, op, units)
  forget(r, r.a - keep)
end

function log.rests_at(r)
  return r.c < r.d and charge(r, r.d) or now
end

function log.lease_end(_, op)
  return now + op.period / 10
end

local function nothing()
  return 0
end

local function at_once()
  return now
end

local slots = { advance = nothing, used = nothing, spend = nothing, refuse = nothing }
slots.ready_at, slots.rests_at, slots.lease_end = at_once, at_once, at_once

---@type Algorithm[]
local ALGORITHMS = { bucket, fixed, log, counter, slots }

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
  if r.was_foreign then
    return FAILED
  elseif banned_until(r, op) > now then
    return BANNED
  elseif op.cost == 0 or op.cost + r.held <= room then
    return FITS
  end
  return op.cost <= room and BUSY or FULL
end

---@param op Op
---@param may_take boolean
local function apply(op, may_take)
  local r, algorithm, verb = op.record, op.algorithm, op.verb
  local takes = may_take and op.status == FITS and op.cost > 0
  if verb == SPEND and takes then
    op.granted = max(op.cost, min(op.extra, op.capacity - algorithm.used(r, op) - r.held))
    algorithm.spend(r, op, op.granted)
  elseif verb == RENEW or (verb == HOLD and takes) then
    op.granted = op.cost
    set_hold(r, op, op.cost)
  elseif verb == SETTLE then
    set_hold(r, op, 0)
    if op.cost > 0 then
      algorithm.spend(r, op, op.cost)
    end
  elseif verb == REFUSE then
    algorithm.refuse(r, op, op.cost)
  elseif verb == STRIKE then
    op.status = strike(r, op) and NEWLY_BANNED or judge(op)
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
  local reset_at = algorithm.rests_at(r, op)
  local retry_at = now
  if op.cost > 0 and op.cost > remaining then
    retry_at = algorithm.ready_at(r, op, op.cost + (op.holds_count and r.held or 0))
  end
  local banned = banned_until(r, op)
  if banned > now then
    retry_at, reset_at = max(retry_at, banned), max(reset_at, banned)
    remaining, next_at = 0, retry_at
  end
  local lease_end = op.verb == SPEND and op.extra > 0 and algorithm.lease_end(r, op) or now
  return struct.pack('<Bdddddd', op.status, op.granted, remaining,
    next_at - now, reset_at - now, retry_at - now, lease_end - now)
end

---@param position integer
---@return Op, integer
local function read_op(position)
  local verb, kind, flags, op_period, capacity, interval, cost, extra, lag, after =
    struct.unpack('<BBBdddddd', ARGV[1], position)
  local op = {
    verb = verb, algorithm = ALGORITHMS[kind], status = FITS, granted = 0,
    ends_group = flags % 2 >= 1, is_dry = flags % 4 >= 2, holds_count = flags % 8 >= 4, checks_ban = flags >= 8,
    period = op_period, capacity = capacity, interval = interval, cost = cost, extra = extra, lag = lag,
  }
  if verb == STRIKE then
    op.ban = { struct.unpack('<dddd', ARGV[1], after) }
    after = op.ban[5]
  end
  return op, after
end

-- A group is one request's operations. It takes from all of its keys or from none.
local answers, group, all_fit, position = {}, {}, true, 1
for _, key in ipairs(KEYS) do
  local op
  op, position = read_op(position)
  op.record = records[key] or load(key, op)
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
return table.concat(answers)

-- The algorithms of src/limit/algorithm, on a record's four numbers. Times are microseconds on
-- Redis's clock, since Lua's numbers are exact only up to 2^53.

---@class Algorithm
---@field advance fun(r: Record, op: Op)
---@field used fun(r: Record, op: Op): number
---@field ready_at fun(r: Record, op: Op, units: number): number
---@field spend fun(r: Record, op: Op, units: number)
---@field spend_late fun(r: Record, op: Op, units: number, at: number) As far as they still count.
---@field refuse fun(r: Record, op: Op, units: number)
---@field rests_at fun(r: Record, op: Op): number
---@field resets_at (fun(r: Record): number)? Where a client is told another time than `rests_at`.
---@field lease_end fun(r: Record, op: Op): number
---@field drop_fields fun(r: Record)? For one that keeps more than the four numbers.

local SECOND, DAY = 1e6, 86400e6
local CATCH_UP_NANOS = 20e6

local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local time = redis.call('TIME')
local now = time[1] * SECOND + time[2]

---@type table<number, string>
local written = {}

-- Formatting is slow, and most keys of a call get the same expiry.
---@param number number
---@return string
local function digits(number)
  local text = written[number] or string.format('%.0f', number)
  written[number] = text
  return text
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

-- The end of the window that holds `at`. Years start in March here, which puts the leap day last.
---@param op Op
---@param at number? Now, if none.
---@return number
local function boundary(op, at)
  at = at or now
  if op.period > 0 then
    return (floor(at / op.period) + 1) * op.period
  end
  local today = floor(at / DAY)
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

-- Only a bucket that is full has had refill to spare for them. At worst they leave it empty.
function bucket.spend_late(r, op, units, at)
  local refilled = r.a == 0 and floor((now - at) * 1000 / op.interval) or 0
  units = min(units, op.capacity - r.a) - refilled
  if units > 0 then
    r.a, r.b = r.a + units, r.a > 0 and r.b or 0
  end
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

function fixed.spend_late(r, op, units, at)
  r.a = r.a + (boundary(op, at) > now and units or 0)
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

fixed.resets_at = fixed.lease_end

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

function counter.spend_late(r, _, units, at)
  if at >= r.b - r.d then
    r.a = r.a + units
  elseif at >= r.b - 2 * r.d then
    r.c = r.c + units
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

-- Redis serves nobody while it deletes or lists a hash. So beyond this many charges, those of one
-- such part of the period share a field, and expire together at its end.
local EXACT_CHARGES = 4096
local MAX_ARGUMENTS = 1000

---@param r Record
---@param index number
---@return number expires_at, number total
local function charge(r, index)
  return pair(redis.call('HGET', r.key, digits(index)))
end

-- Looks at the oldest charge first, which is most often all that it takes.
---@param r Record
---@param up_to_total number
local function forget(r, up_to_total)
  r.b = max(r.b, up_to_total)
  local last_gone, first_kept, step = r.c, r.d + 1, 1
  while last_gone + 1 < first_kept do
    local index = min(last_gone + step, floor((last_gone + first_kept) / 2))
    local expires_at, total = charge(r, index)
    if expires_at > now and total > r.b then
      first_kept = index
    else
      r.b, last_gone, step = max(r.b, total), index, step * 2
    end
  end
  while r.c < last_gone do
    local fields = {}
    for i = 1, min(last_gone - r.c, MAX_ARGUMENTS) do
      fields[i] = digits(r.c + i)
    end
    redis.call('HDEL', r.key, unpack(fields))
    r.c, r.is_changed = r.c + #fields, true
  end
  if r.c == r.d then
    r.b = r.a
  end
end

function log.advance(r)
  forget(r, 0)
end

function log.drop_fields(r)
  forget(r, r.a)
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

-- Charges are kept in order, so none expires before an earlier one.
function log.spend_late(r, op, units, at)
  local expires_at = at + op.period
  if expires_at > now then
    if r.d - r.c >= EXACT_CHARGES then
      local part = ceil(op.period / EXACT_CHARGES)
      expires_at = ceil(expires_at / part) * part
    end
    local last = log.rests_at(r)
    r.a, r.d = r.a + units, r.d + (last >= expires_at and 0 or 1)
    redis.call('HSET', r.key, digits(r.d), struct.pack('<dd', max(last, expires_at), r.a))
  end
end

function log.spend(r, op, units)
  -- A lease may be used until it ends, so it counts for a whole period from then.
  log.spend_late(r, op, units, op.lease > op.cost and log.lease_end(r, op) or now)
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

local slots = { advance = nothing, used = nothing, spend = nothing, spend_late = nothing, refuse = nothing }
slots.ready_at, slots.rests_at, slots.lease_end = at_once, at_once, at_once

---@type Algorithm[]
local by_number = { bucket, fixed, log, counter, slots }

return { by_number = by_number, now = now, digits = digits, pair = pair }

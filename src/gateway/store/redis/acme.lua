-- Works on a fleet's ACME hash at KEYS[1], whose fields acme.rs lists. ARGV[1] is the verb:
--   look     ID                               gives up that gateway's turn, if it has it.
--   claim    ID LEASE LIFE ROUND CHALLENGES   takes or keeps the turn, unless another has it.
--   confirm  ROUND                            counts one more gateway that answers that round.
--   write    LIFE FIELD VALUE...              sets the fields.
-- The first two return the stamp, the orderer, the round, its challenges and its confirmations.

local key, verb = KEYS[1], ARGV[1]
if verb == 'write' then
  redis.call('HSET', key, unpack(ARGV, 3))
  return redis.call('PEXPIRE', key, ARGV[2])
end

local found = redis.call('HMGET', key, 'orderer', 'until', 'round', 'confirmations')
local orderer, round = found[1], found[3]
if verb == 'confirm' then
  if round == ARGV[2] then
    redis.call('HSET', key, 'confirmations', (tonumber(found[4]) or 0) + 1)
  end
  return 0
end

local id, now = ARGV[2], tonumber(redis.call('TIME')[1])
if orderer and ((tonumber(found[2]) or 0) <= now or (orderer == id and verb == 'look')) then
  redis.call('HDEL', key, 'orderer', 'until', 'round', 'challenges', 'confirmations')
  orderer, round = false, false
end
if verb == 'claim' and (not orderer or orderer == id) then
  redis.call('HSET', key, 'orderer', id, 'until', now + tonumber(ARGV[3]), 'challenges', ARGV[6])
  if round ~= ARGV[5] then
    redis.call('HSET', key, 'round', ARGV[5], 'confirmations', 0)
  end
  redis.call('PEXPIRE', key, ARGV[4])
end
return redis.call('HMGET', key, 'stamp', 'orderer', 'round', 'challenges', 'confirmations')

-- Precedes every script. ARGV[1] is the key prefix and ARGV[2] a JSON object, `given`.
-- Stored JSON is never encoded here: cjson would round numbers and turn [] into {}.
-- Times are milliseconds. Lua does not roll back, so every script checks before it writes.
local given = cjson.decode(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function key(...)
  return ARGV[1] .. table.concat({...}, ':')
end

local function digits(number)
  return string.format('%.0f', number)
end

local schema = redis.call('GET', key('schema'))
if schema ~= SCHEMA and (schema or not given.creates_schema) then
  return {now, 'schema', schema or ''}
end

-- The usage fields that this call has changed, as lines for the filter workers to catch up on.
local usage_lines = {}

local function count_claim(claim, sign)
  if not claim or claim == '' then return end
  for _, share in ipairs(cjson.decode(claim).usage) do
    local used = redis.call('HINCRBY', key('usage'), share.field, sign .. share.amount)
    if used == 0 then redis.call('HDEL', key('usage'), share.field) end
    usage_lines[#usage_lines + 1] = '[' .. share.field .. ',' .. digits(used) .. ']'
  end
end

-- Makes a node's claim `claim`: '' while it waits for a host, and false once it needs none.
local function set_claim(cluster, node, claim, stamp)
  local stored = redis.call('HGET', key('claims', cluster), node)
  if stored == claim then return end
  redis.call('HSET', key('cluster', cluster), 'claims', stamp)
  count_claim(stored, '-')
  count_claim(claim, '')
  if claim then
    redis.call('HSET', key('claims', cluster), node, claim)
  else
    redis.call('HDEL', key('claims', cluster), node)
  end
end

local function log_usage()
  if #usage_lines == 0 then return end
  local entry = '[' .. table.concat(usage_lines, ',') .. ']'
  redis.call('XADD', key('usage-log'), 'MAXLEN', '~', 1000, '*', 'used', entry)
end

local function actions_of(cluster, ids)
  local actions = {}
  for i, id in ipairs(ids) do actions[i] = redis.call('HGET', key('actions', cluster), id) end
  return actions
end

-- Each policy that has a cooldown key, with the time that it has left.
local function cooldowns_of(cluster)
  local cooldowns = {}
  local policies = redis.call('HGET', key('cluster', cluster), 'policies') or ''
  for policy in string.gmatch(policies, '%S+') do
    local left = redis.call('PTTL', key('cooldown', cluster, policy))
    if left ~= -2 then cooldowns[#cooldowns + 1] = {policy, left} end
  end
  return cooldowns
end

-- What may change under a lease: {arrivals, inbox length, cooldowns, whether claims must wait}.
local function news(cluster)
  return {
    actions_of(cluster, redis.call('LRANGE', key('inbox', cluster), 0, 499)),
    redis.call('LLEN', key('inbox', cluster)),
    cooldowns_of(cluster),
    redis.call('ZCOUNT', key('unlisted'), digits(now), '+inf'),
  }
end

local function hold_lease(cluster)
  local expiry = digits(now + given.lease_ttl)
  redis.call('HSET', key('cluster', cluster), 'token', given.token, 'lease_until', expiry)
  redis.call('ZADD', key('due'), expiry, cluster)
end

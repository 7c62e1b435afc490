-- Writes one step of one cluster, then renews or releases its lease.
-- Given: cluster, revision, fleet, cooling, next_revision, and the changes that `Draft.changes` lists.
--   A worker adds token and lease_ttl; release and due? to let go; hand_over to let go anyway.
-- Returns: 'lost', 'stale', 'released', or 'ok' and the news.
-- A repeat finds another revision, and is refused as stale.
local cluster = given.cluster
local stored = redis.call('HMGET', key('cluster', cluster), 'token', 'revision')
if given.token and stored[1] ~= given.token then return {now, 'lost'} end
if stored[2] ~= given.revision or redis.call('HGET', key('fleet'), 'version') ~= given.fleet then
  return {now, 'stale'}
end
-- An operator sets and deletes cooldown keys without touching the revision.
if given.token and (given.open or given.finished) then
  local cooling = {}
  for i, cooldown in ipairs(cooldowns_of(cluster)) do cooling[i] = cooldown[1] end
  if table.concat(cooling, ' ') ~= (given.cooling or '') then return {now, 'stale'} end
end

-- A full Redis refuses a script only at its first write, so this one comes first.
redis.call('HSET', key('cluster', cluster), 'revision', given.next_revision)
if given.state then redis.call('HSET', key('cluster', cluster), 'state', given.state) end
if given.listed then redis.call('ZREM', key('unlisted'), cluster) end

for node, json in pairs(given.nodes or {}) do
  redis.call('HSET', key('nodes', cluster), node, json)
end
for node, claim in pairs(given.claims or {}) do
  set_claim(cluster, node, claim, given.next_revision)
end
for _, node in ipairs(given.removed or {}) do
  redis.call('HDEL', key('nodes', cluster), node)
  set_claim(cluster, node, false, given.next_revision)
end
log_usage()

-- Both sets score a member by when it is forgotten.
local function remember(set, members)
  if not members then return end
  for member, expiry in pairs(members) do redis.call('ZADD', set, digits(expiry), member) end
  redis.call('ZREMRANGEBYSCORE', set, '-inf', digits(now))
  local last = redis.call('ZRANGE', set, -1, -1)[1]
  if last then redis.call('PEXPIREAT', set, digits(tonumber(redis.call('ZSCORE', set, last)))) end
end
remember(key('tombstones', cluster), given.tombstones)
remember(key('shunned'), given.shunned)

if given.taken then redis.call('LTRIM', key('inbox', cluster), given.taken, -1) end
for _, id in ipairs(given.discarded or {}) do redis.call('HDEL', key('actions', cluster), id) end
for id, json in pairs(given.open or {}) do
  redis.call('HSET', key('actions', cluster), id, json)
  redis.call('SADD', key('open', cluster), id)
end
for _, action in ipairs(given.finished or {}) do
  local history = key('history', cluster, action.history)
  redis.call('HSET', key('actions', cluster), action.id, action.json)
  redis.call('SREM', key('open', cluster), action.id)
  if redis.call('LPUSH', history, action.id) > HISTORY_LENGTH then
    redis.call('HDEL', key('actions', cluster), redis.call('RPOP', history))
  end
end

for policy, cooldown in pairs(given.cooldowns or {}) do
  local name = key('cooldown', cluster, policy)
  local left = redis.call('PTTL', name)
  if cooldown.length == 0 then
    redis.call('DEL', name)
  elseif left == -1 or left > cooldown.length then
    -- An operator has imposed a longer one.
    redis.call('SET', name, cooldown.since, 'KEEPTTL')
  else
    redis.call('SET', name, cooldown.since, 'PX', digits(cooldown.length))
  end
end

if not given.token then
  redis.call('ZADD', key('due'), digits(now), cluster)
  return {now, 'released'}
end
-- Looking at the inbox in the step that lets go is what keeps a wake-up from being lost.
if given.hand_over or (given.release and redis.call('LLEN', key('inbox', cluster)) == 0) then
  redis.call('HDEL', key('cluster', cluster), 'token', 'lease_until')
  local due = given.hand_over and now or given.due
  if due then
    redis.call('ZADD', key('due'), digits(due), cluster)
  else
    redis.call('ZREM', key('due'), cluster)
  end
  return {now, 'released'}
end
hold_lease(cluster)
return {now, 'ok', news(cluster)}

-- Switches to a new fleet, whose hosts are already staged under `inventory`.
-- Given: version (the one read, or ''), next_version, inventory, chunks?, removed_hosts [field],
--   clusters [{name, spec, first_state, policies, retimed {policy: change}, dropped [policy]}],
--   must_be_idle [name], removed_clusters [name].
-- Returns: 'stale', 'busy_host' or 'busy_cluster' and which, or 'ok'.
local fleet = redis.call('HMGET', key('fleet'), 'version', 'inventory')
local staged = key('inventory', given.inventory)
if (fleet[1] or '') ~= given.version or (given.chunks and redis.call('LLEN', staged) ~= given.chunks) then
  return {now, 'stale'}
end
for i, field in ipairs(given.removed_hosts) do
  if redis.call('HEXISTS', key('usage'), field) == 1 then return {now, 'busy_host', i} end
end
for _, name in ipairs(given.must_be_idle) do
  if redis.call('EXISTS', key('nodes', name), key('inbox', name), key('open', name)) > 0 then
    return {now, 'busy_cluster', name}
  end
end

redis.call('HSET', key('fleet'), 'version', given.next_version, 'inventory', given.inventory)
redis.call('SET', key('schema'), SCHEMA)
redis.call('PERSIST', staged)
if fleet[2] and fleet[2] ~= given.inventory then
  -- A reader may be halfway through it.
  redis.call('EXPIRE', key('inventory', fleet[2]), 60)
end

for _, cluster in ipairs(given.clusters) do
  local name = cluster.name
  if redis.call('HSET', key('clusters'), name, cluster.spec) == 1 then
    redis.call('HSET', key('cluster', name), 'state', cluster.first_state)
    -- Redis may have been emptied, so machines may stand on hosts that look free.
    if not schema then redis.call('ZADD', key('unlisted'), '+inf', name) end
  end
  redis.call('HSET', key('cluster', name), 'policies', cluster.policies, 'revision', given.next_version)
  for policy, change in pairs(cluster.retimed) do
    local left = redis.call('PTTL', key('cooldown', name, policy))
    if left > 0 then redis.call('PEXPIRE', key('cooldown', name, policy), digits(left + change)) end
  end
  for _, policy in ipairs(cluster.dropped) do redis.call('DEL', key('cooldown', name, policy)) end
end

for _, name in ipairs(given.removed_clusters) do
  for policy in string.gmatch(redis.call('HGET', key('cluster', name), 'policies'), '%S+') do
    redis.call('DEL', key('cooldown', name, policy))
  end
  redis.call('UNLINK', key('cluster', name), key('actions', name),
    key('history', name, 'changed'), key('history', name, 'unchanged'))
  redis.call('HDEL', key('clusters'), name)
  redis.call('ZREM', key('due'), name)
  redis.call('ZREM', key('unlisted'), name)
end

-- New hosts may be what any cluster was waiting for.
for _, name in ipairs(redis.call('HKEYS', key('clusters'))) do
  redis.call('ZADD', key('due'), digits(now), name)
end
return {now, 'ok'}

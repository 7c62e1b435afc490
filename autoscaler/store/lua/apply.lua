-- Switches to a new fleet, whose hosts are already staged under `inventory`.
-- Given: version (the one read, or ''), next_version, inventory, chunks?, removed_hosts [{usage, drained}],
--   projects (JSON or false),
--   clusters [{name, spec, first_state, first_revisions, policies, retimed {policy: change}, dropped [policy],
--     retyped [policy]}],
--   must_be_idle [name], removed_clusters [name], removed_projects [of each], dry_run? (only check),
--   before_fleet.
-- Returns: 'stale', 'busy_host' and its place in removed_hosts, 'busy_cluster' and its name, or 'ok'.
-- Uses: host_states, leases, usage, waiting
local fleet = redis.call('HMGET', key('fleet'), 'version', 'inventory')
local staged = key('inventory', given.inventory)
if (fleet[1] or '') ~= given.version or (given.chunks and redis.call('LLEN', staged) ~= given.chunks) then
  return {now, 'stale'}
end
for i, host in ipairs(given.removed_hosts) do
  if redis.call('HEXISTS', key('usage'), host.usage) == 1 then return {now, 'busy_host', i} end
end
for _, name in ipairs(given.must_be_idle) do
  if redis.call('EXISTS', key('nodes', name), key('inbox', name), key('open', name)) > 0 then
    return {now, 'busy_cluster', name}
  end
end
if given.dry_run then return {now, 'ok'} end

local function forget_policy(cluster, policy)
  redis.call('DEL', key('cooldown', cluster, policy), key('learned', cluster, policy))
end

redis.call('HSET', key('fleet'), 'version', given.next_version, 'inventory', given.inventory)
if given.projects then
  redis.call('HSET', key('fleet'), 'projects', given.projects)
else
  redis.call('HDEL', key('fleet'), 'projects')
end
redis.call('SET', key('schema'), SCHEMA)
redis.call('PERSIST', staged)
redis.call('PERSIST', key('host-index', given.inventory))
if fleet[2] and fleet[2] ~= given.inventory then
  -- A reader may be halfway through it.
  redis.call('EXPIRE', key('inventory', fleet[2]), 60)
  redis.call('UNLINK', key('host-index', fleet[2]))
end

for _, host in ipairs(given.removed_hosts) do
  set_host_state(host.drained, false, given.next_version)
  redis.call('DEL', key('host-clusters', host.drained))
end

-- Redis may have been emptied, so machines may stand on hosts that look free. That doubt lasts
-- until the first claim, or for longer if a listing has confirmed it.
if not schema then redis.call('SET', key('unclaimed'), 1) end
local in_doubt = redis.call('EXISTS', key('unclaimed'), key('recovering')) > 0

for _, cluster in ipairs(given.clusters) do
  local name = cluster.name
  if redis.call('HSET', key('clusters'), name, cluster.spec) == 1 then
    redis.call('HSET', key('cluster', name), 'state', cluster.first_state)
    redis.call('HDEL', key('fleet'), 'left:' .. name)
    if in_doubt then redis.call('ZADD', key('unlisted'), '+inf', name) end
  end
  redis.call('HSET', key('cluster', name), 'policies', cluster.policies, 'revision', given.next_version)
  redis.call('HSETNX', key('cluster', name), 'revisions', cluster.first_revisions)
  -- The new spec may be what repairs it.
  if redis.call('HGET', key('cluster', name), 'token') == NOBODY then
    redis.call('HDEL', key('cluster', name), 'token')
  end
  for policy, change in pairs(cluster.retimed) do
    local left = redis.call('PTTL', key('cooldown', name, policy))
    if left > 0 then redis.call('PEXPIRE', key('cooldown', name, policy), digits(left + change)) end
  end
  for _, policy in ipairs(cluster.dropped) do forget_policy(name, policy) end
  for _, policy in ipairs(cluster.retyped) do redis.call('DEL', key('learned', name, policy)) end
end

for i, name in ipairs(given.removed_clusters) do
  -- A machine that still has its mark would be adopted by the next cluster of this name.
  local state = redis.call('HGET', key('cluster', name), 'state') or ''
  if string.find(state, '"forgotten":%["') or redis.call('EXISTS', key('vanished', name)) == 1 then
    redis.call('HSET', key('fleet'), 'left:' .. name, given.removed_projects[i])
  end
  for policy in string.gmatch(redis.call('HGET', key('cluster', name), 'policies'), '%S+') do
    forget_policy(name, policy)
  end
  report_unreachable(name, {}, given.next_version)
  set_waiting(name, false, given.next_version)
  redis.call('SREM', key('wanting-hosts'), name)
  redis.call('SREM', key('nudged'), name)
  redis.pcall('HDEL', key('conditions'), name, name .. ' fault')
  redis.call('UNLINK', key('cluster', name), key('actions', name), key('unannounced', name),
    key('vanished', name), key('vanished-order', name), key('charged', name), key('claimed-hosts', name),
    key('reports', name), key('report-order', name), key('replaced', name),
    key('history', name, 'changed'), key('history', name, 'unchanged'))
  redis.call('HDEL', key('clusters'), name)
  redis.call('ZREM', key('due'), name)
  redis.call('ZREM', key('unlisted'), name)
end

log_usage()
-- New hosts may be what any cluster was waiting for.
wake_all()
return {now, 'ok'}

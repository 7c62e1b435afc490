-- Writes one step of one cluster, then renews or releases its lease.
-- Given: cluster, revision, fleet, cooling, reports_seen, next_revision, and what `ClusterRecord.changes` lists.
--   With any change come written and shift, which date it.
--   A worker adds token and lease_ttl; release and due? to release it; hand_over to do so anyway.
--   It adds announced? (how many of `unannounced` it has logged) and recovered? (the fault is over).
--   If there are receivers, it adds notifications? and conditions (JSON, or '' for none).
-- Returns: 'lost', 'stale', 'reserved', 'released', or 'ok' and the updates.
-- A repeat finds another revision, and is refused as stale.
-- Uses: host_states, leases, nodes, outbox, reports, updates, usage, waiting
local cluster = given.cluster
local hash = key('cluster', cluster)
local stored = redis.call('HMGET', hash, 'token', 'revision', 'reserved_at', 'reserved_until')
if given.token and stored[1] ~= given.token then return {now, 'lost'} end
if stored[2] ~= given.revision or redis.call('HGET', key('fleet'), 'version') ~= given.fleet then
  return {now, 'stale'}
end
if given.token and given.written and is_running(stored[3], stored[4]) then
  return {now, 'reserved'}
end
-- An operator sets and deletes cooldown keys without touching the revision.
if given.token and (given.open or given.finished) then
  local cooling = {}
  for i, cooldown in ipairs(cooldowns_of(cluster)) do cooling[i] = cooldown[1] end
  if table.concat(cooling, ' ') ~= (given.cooling or '') then return {now, 'stale'} end
end
-- Nor does another cluster touch it when it takes one of these machines on record.
for _, field in ipairs(given.retired or {}) do
  if redis.call('SISMEMBER', key('shared', cluster), field) == 1 then return {now, 'stale'} end
end
-- Nor does a node's report. This is what keeps a removal from taking a node that has a job.
local clock_shift = (given.not_busy or given.presumed) and tonumber(redis.call('HGET', key('clock'), 'shift') or 0)
for _, node in ipairs(given.not_busy or {}) do
  if is_busy(cluster, node, clock_shift) then return {now, 'stale'} end
end

-- A key of another type would stop the script halfway, so it must fail on one here.
if given.nodes or given.removed then redis.call('HLEN', key('claims', cluster)) end
if given.added or given.vanished then redis.call('HLEN', key('vanished', cluster)) end
if given.vanished then redis.call('ZCARD', key('vanished-order', cluster)) end
if given.tombstones or given.revived then redis.call('ZCARD', key('tombstones', cluster)) end
if given.tombstones or given.assigned then redis.call('HLEN', key('assigned')) end
if given.removed or given.presumed then
  redis.call('HLEN', key('reports', cluster))
  redis.call('ZCARD', key('report-order', cluster))
end
if given.waiting then redis.call('HLEN', key('waiting')) end
if given.unreachable then redis.call('SCARD', key('unreachable', cluster)) end
if given.open or given.finished then redis.call('HLEN', key('actions', cluster)) end
if given.finished then
  redis.call('LLEN', key('history', cluster, 'changed'))
  redis.call('LLEN', key('history', cluster, 'unchanged'))
end

-- A full Redis refuses a script only at its first write, so this one comes first.
if given.written then
  local written, shift = digits(given.written), digits(given.shift)
  redis.call('HSET', hash, 'revision', given.next_revision, 'written', written, 'shift', shift)
else
  redis.call('HSET', hash, 'revision', given.next_revision)
end
if given.state then redis.call('HSET', hash, 'state', given.state) end
if given.revisions then redis.call('HSET', hash, 'revisions', given.revisions) end
if given.forecasts then redis.call('HSET', hash, 'forecasts', given.forecasts) end
for policy, text in pairs(given.learned or {}) do redis.call('SET', key('learned', cluster, policy), text) end
if given.recovered then redis.call('HDEL', hash, 'fault') end
if given.listed then
  redis.call('ZREM', key('unlisted'), cluster)
  -- Redis has lost its data, so clusters that are applied in the next hour may have machines too.
  if given.listed.found_machines then redis.call('SET', key('recovering'), 1, 'PX', 3600000) end
end
if given.wants_hosts then redis.call('SADD', key('wanting-hosts'), cluster) end
if given.waiting then set_waiting(cluster, given.waiting.requests, given.next_revision) end
if given.unreachable then report_unreachable(cluster, given.unreachable.fields, given.next_revision) end
-- First, so that readers see a new version even if damage stops the script among the nodes.
if given.notable then log_nodes(cluster) end
write_nodes(cluster)
write_reports(cluster, clock_shift)
log_usage()

local unannounced = key('unannounced', cluster)
if given.announced then redis.call('LTRIM', unannounced, given.announced, -1) end
if given.taken then redis.call('LTRIM', key('inbox', cluster), given.taken, -1) end
for _, id in ipairs(given.discarded or {}) do redis.call('HDEL', key('actions', cluster), id) end
for id, json in pairs(given.open or {}) do
  redis.call('HSET', key('actions', cluster), id, json)
  redis.call('SADD', key('open', cluster), id)
end
for _, action in ipairs(given.finished or {}) do
  local history = key('history', cluster, action.history)
  redis.call('HSET', key('actions', cluster), action.id, action.text)
  redis.call('SREM', key('open', cluster), action.id)
  if redis.call('LPUSH', history, action.id) > HISTORY_LENGTH then
    redis.call('HDEL', key('actions', cluster), redis.call('RPOP', history))
  end
  if not given.token and redis.call('RPUSH', unannounced, action.text) > HISTORY_LENGTH then
    redis.call('LPOP', unannounced)
  end
end

queue_notifications(given.notifications)
if given.conditions then
  if (redis.pcall('HGET', key('conditions'), cluster) or '') ~= given.conditions then
    if given.conditions == '' then
      redis.pcall('HDEL', key('conditions'), cluster)
    else
      redis.pcall('HSET', key('conditions'), cluster, given.conditions)
    end
  end
  if redis.call('HEXISTS', hash, 'fault') == 0 then redis.pcall('HDEL', key('conditions'), cluster .. ' fault') end
end

for policy, cooldown in pairs(given.cooldowns or {}) do
  local name = key('cooldown', cluster, policy)
  local left = redis.call('PTTL', name)
  if cooldown.length == 0 then
    redis.call('DEL', name)
  elseif cooldown.exact and left ~= -2 then
    redis.call('PEXPIRE', name, digits(cooldown.length))
  elseif left == -1 or left > cooldown.length then
    -- An operator has imposed a longer one.
    redis.call('SET', name, cooldown.since, 'KEEPTTL')
  else
    redis.call('SET', name, cooldown.since, 'PX', digits(cooldown.length))
  end
end

if not given.token then
  note_time()
  redis.call('HDEL', hash, 'reserved_at', 'reserved_until')
  redis.call('ZADD', key('due'), digits(now), cluster)
  return {now, 'released'}
end
-- Looking at the inbox in the step that releases the lease is what keeps a wake-up from being lost.
if given.hand_over or (given.release and redis.call('EXISTS', key('inbox', cluster), unannounced) == 0) then
  redis.call('HDEL', hash, 'token', 'leased_at', 'lease_until')
  redis.call('SREM', key('nudged'), cluster)
  local due = given.hand_over and now or given.due
  if tonumber(redis.call('HGET', hash, 'urgent_report') or 0) > given.reports_seen then
    due = math.min(due or math.huge, now + report_delay(cluster))
  end
  if due then
    redis.call('ZADD', key('due'), digits(due), cluster)
  else
    redis.call('ZREM', key('due'), cluster)
  end
  return {now, 'released'}
end
take_lease(cluster, given.token)
return {now, 'ok', updates(cluster)}

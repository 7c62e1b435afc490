-- Precedes the scripts that tell a lease's holder what has arrived for its cluster.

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

-- The cluster's counters, and as a flat map the reports after number `seen`, or else all of them.
local function reports_of(cluster, seen)
  local counts = redis.call('HMGET', key('cluster', cluster), 'reports', 'jobs_started', 'max_jobs')
  local found = {}
  if counts[1] and not seen then
    found = redis.call('HGETALL', key('reports', cluster))
  elseif counts[1] and tonumber(counts[1]) > seen then
    for _, node in ipairs(redis.call('ZRANGEBYSCORE', key('report-order', cluster), seen + 1, '+inf')) do
      found[#found + 1] = node
      found[#found + 1] = redis.call('HGET', key('reports', cluster), node)
    end
  end
  return {counts, found}
end

-- What may change under a lease, in the order in which `ClusterRecord.refresh` reads it.
local function updates(cluster)
  local inbox, shared, ended = key('inbox', cluster), key('shared', cluster), key('unannounced', cluster)
  -- Mostly all three are empty.
  local any = redis.call('EXISTS', inbox, shared, ended) > 0
  return {
    any and actions_of(cluster, redis.call('LRANGE', inbox, 0, 499)) or {},
    any and redis.call('LLEN', inbox) or 0,
    cooldowns_of(cluster),
    redis.call('ZCOUNT', key('unlisted'), digits(now), '+inf'),
    redis.call('GET', key('hosts-opened')) or '',
    redis.call('HGET', key('clock'), 'shift') or '0',
    any and redis.call('SMEMBERS', shared) or {},
    any and redis.call('LRANGE', ended, 0, 99) or {},
    reports_of(cluster, given.reports_seen),
  }
end

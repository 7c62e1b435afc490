-- Stores why a cluster's step failed, and passes its lease to nobody until it is tried again.
-- Given: cluster, token, fault, lease_ttl (the wait), conditions? (the fault, for receivers).
-- Returns: 'lost' or 'ok'.
-- Uses: host_states, leases, usage
local cluster = given.cluster
-- Comes first, so that even a cluster whose hash is broken is not tried without a pause.
redis.call('ZADD', key('due'), digits(now + given.lease_ttl), cluster)
if given.conditions then redis.pcall('HSET', key('conditions'), cluster .. ' fault', given.conditions) end
if redis.call('HGET', key('cluster', cluster), 'token') ~= given.token then
  redis.call('ZADD', key('due'), digits(now), cluster)
  return {now, 'lost'}
end
redis.call('HSET', key('cluster', cluster), 'fault', given.fault)
-- No listing can take back what it has said of hosts, and that must not bind the others.
report_unreachable(cluster, {}, given.token)
log_usage()
take_lease(cluster, NOBODY)
return {now, 'ok'}

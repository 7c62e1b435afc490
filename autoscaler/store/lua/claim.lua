-- Gives claims or holds to nodes of one cluster, all or none, if what the choice rested on holds.
-- Given: cluster, fleet, inventory, version, next_version, claims {node: JSON or ''},
--   limits [{most, usage fields}], states [host state that must not hold],
--   quota? {clusters, limits {resource: most}}, arrivals? [{cluster, id, json}],
--   and from the pre-emption controller its token and usage {field: amount that it read}.
-- Returns: 'conflict' or 'ok'.
-- The version changes with any claim of the cluster. So an equal one means that these nodes still
-- wait, and that their siblings are where the filter worker saw them.
-- Uses: inbox, quotas, usage
local fleet = redis.call('HMGET', key('fleet'), 'version', 'inventory')
if fleet[1] ~= given.fleet or fleet[2] ~= given.inventory
  or redis.call('HGET', key('cluster', given.cluster), 'claims') ~= given.version
  or (given.token and redis.call('HGET', key('preemption'), 'token') ~= given.token)
then
  return {now, 'conflict'}
end
for _, limit in ipairs(given.limits) do
  local taken = redis.call('HMGET', key('usage'), unpack(limit, 2))
  if (taken[1] or 0) + (taken[2] or 0) > limit[1] then return {now, 'conflict'} end
end
for field, amount in pairs(given.usage or {}) do
  if tonumber(redis.call('HGET', key('usage'), field) or 0) ~= amount then return {now, 'conflict'} end
end
local states = key('host-states')
for _, field in ipairs(redis.call('EXISTS', states) == 1 and given.states or {}) do
  if redis.call('HEXISTS', states, field) == 1 then return {now, 'conflict'} end
end
if given.quota then
  local used = charged(given.quota.clusters)
  for resource, most in pairs(given.quota.limits) do
    if (used[resource] or 0) > most then return {now, 'conflict'} end
  end
end
-- A key of another type would stop the script halfway, so it must fail on one here.
for _, arrival in ipairs(given.arrivals or {}) do
  redis.call('LLEN', key('inbox', arrival.cluster))
  redis.call('HLEN', key('actions', arrival.cluster))
end

for node, claim in pairs(given.claims) do set_claim(given.cluster, node, claim, given.next_version) end
redis.call('DEL', key('unclaimed'))
log_usage()
for _, arrival in ipairs(given.arrivals or {}) do deliver(arrival.cluster, arrival.id, arrival.json) end
return {now, 'ok'}

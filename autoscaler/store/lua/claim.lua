-- Gives hosts to waiting nodes of one cluster, all or none, if what the choice rested on holds.
-- Given: cluster, inventory, version, next_version, claims {node: JSON}, limits {usage field: most},
--   states [host state that must not hold].
-- Returns: 'conflict' or 'ok'.
-- The version changes with any claim of the cluster. So an equal one means that these nodes still
-- wait, and that their siblings are where the filter worker saw them.
if redis.call('HGET', key('fleet'), 'inventory') ~= given.inventory
  or redis.call('HGET', key('cluster', given.cluster), 'claims') ~= given.version
then
  return {now, 'conflict'}
end
for field, most in pairs(given.limits) do
  if tonumber(redis.call('HGET', key('usage'), field) or 0) > most then return {now, 'conflict'} end
end
local states = key('host-states')
for _, field in ipairs(redis.call('EXISTS', states) == 1 and given.states or {}) do
  if redis.call('HEXISTS', states, field) == 1 then return {now, 'conflict'} end
end

for node, claim in pairs(given.claims) do set_claim(given.cluster, node, claim, given.next_version) end
redis.call('DEL', key('unclaimed'))
log_usage()
return {now, 'ok'}

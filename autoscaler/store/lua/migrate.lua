-- One step of the migration from format 1. Each is safe to repeat, also long after the last.
-- Given: any_schema, old and migrating (the two values of `schema`), and step, which is one of:
--   begin: returns {inventory, the names of the clusters}.
--   read, with cluster: returns {state, nodes, actions}, or the status 'converted'.
--   write, with cluster, state (JSON or false), nodes [{id, json, holder}], assigned [holder]
--     and actions {id: JSON}. It too may return 'converted'.
--   end, with drained [host state].
-- Returns: 'ok', or 'over' and the schema if no migration is needed any longer.
-- Uses: host_states, nodes, usage
if given.step == 'begin' and schema == given.old then
  redis.call('SET', key('schema'), given.migrating)
elseif schema ~= given.migrating then
  return {now, 'over', schema or ''}
end
local cluster, converted = given.cluster, key('converted')

if given.step == 'begin' then
  local inventory = redis.call('HGET', key('fleet'), 'inventory') or ''
  return {now, 'ok', {inventory, redis.call('HKEYS', key('clusters'))}}
end

if given.step == 'end' then
  for _, field in ipairs(given.drained) do set_host_state(field, true) end
  log_usage()
  local start = '-'
  while true do
    local letter = redis.call('XRANGE', key('dead-letters'), start, '+', 'COUNT', 1)[1]
    if not letter then break end
    redis.call('HSET', key('dead-letter-sizes'), letter[1], #letter[2][2])
    start = '(' .. letter[1]
  end
  wake_all()
  redis.call('DEL', converted)
  redis.call('SET', key('schema'), SCHEMA)
  return {now, 'ok'}
end

if redis.call('SISMEMBER', converted, cluster) == 1 then return {now, 'converted'} end
if given.step == 'read' then
  return {now, 'ok', {
    redis.call('HGET', key('cluster', cluster), 'state') or '{}',
    redis.call('HVALS', key('nodes', cluster)),
    redis.call('HVALS', key('actions', cluster)),
  }}
end

redis.call('SADD', converted, cluster)
if given.state then redis.call('HSET', key('cluster', cluster), 'state', given.state) end
for _, node in ipairs(given.nodes) do
  redis.call('HSET', key('nodes', cluster), node.id, node.json)
  set_holder(node.holder, cluster, true)
end
for _, field in ipairs(given.assigned) do redis.call('HSET', ASSIGNED, field, cluster) end
for id, json in pairs(given.actions) do redis.call('HSET', key('actions', cluster), id, json) end
return {now, 'ok'}

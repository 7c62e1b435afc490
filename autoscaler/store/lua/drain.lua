-- Drains hosts, or puts them back into use.
-- Given: fields [host state], drained, clusters [name], version.
-- Returns: 'ok' and, for an undrain, the clusters that the drains affected.
-- Uses: host_states, usage
local affected = {}
for _, field in ipairs(given.fields) do
  local clusters = key('host-clusters', field)
  set_host_state(field, given.drained, given.version)
  for _, name in ipairs(given.clusters) do redis.call('SADD', clusters, name) end
  if not given.drained then
    for _, name in ipairs(redis.call('SMEMBERS', clusters)) do affected[#affected + 1] = name end
    redis.call('DEL', clusters)
  end
end
log_usage()
return {now, 'ok', affected}

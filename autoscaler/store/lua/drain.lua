-- Drains hosts, or puts them back into use.
-- Given: fields [host state], drained, clusters [name], stamp.
-- Returns: 'ok' and, for an undrain, the clusters that the drains concerned.
local concerned = {}
for _, field in ipairs(given.fields) do
  local clusters = key('host-clusters', field)
  set_host_state(field, given.drained, given.stamp)
  for _, name in ipairs(given.clusters) do redis.call('SADD', clusters, name) end
  if not given.drained then
    for _, name in ipairs(redis.call('SMEMBERS', clusters)) do concerned[#concerned + 1] = name end
    redis.call('DEL', clusters)
  end
end
log_usage()
return {now, 'ok', concerned}

-- Counts a cluster's claims by host anew. From then on, `set_claim` keeps the counts.
-- Given: cluster.
-- Returns: 'ok'.
-- Uses: usage
local cluster, names = given.cluster, {}
for _, claim in ipairs(redis.call('HVALS', key('claims', cluster))) do
  if claim ~= '' then names[#names + 1] = host_of(cjson.decode(claim)) end
end
local hosts, version = key('claimed-hosts', cluster), redis.call('HGET', key('cluster', cluster), 'claims')
if version then
  redis.call('DEL', hosts)
  for _, name in ipairs(names) do count_host(hosts, name, 1) end
  redis.call('HSET', hosts, '', version)
end
return {now, 'ok'}

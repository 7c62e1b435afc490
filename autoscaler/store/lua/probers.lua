-- Keeps a worker on the list of those that probe, and returns all that decides what it probes.
-- Given: clusters; to join or renew also name, entry (JSON) and ttl, where 0 leaves the list.
-- Returns: 'ok' and {the live workers' entries, for each cluster the version of its nodes}.
-- Uses: leases
local probers = key('probers')
if given.name then
  redis.call('HSET', probers, given.name, digits(now) .. ' ' .. digits(now + given.ttl) .. ' ' .. given.entry)
end
local stored, live = redis.call('HGETALL', probers), {}
for i = 1, #stored, 2 do
  local start, expiry, entry = string.match(stored[i + 1], '^(%d+) (%d+) (.*)$')
  if is_running(start, expiry) then
    live[#live + 1] = entry
  else
    redis.call('HDEL', probers, stored[i])
  end
end
local versions = {}
for i, cluster in ipairs(given.clusters) do
  local version = redis.pcall('HGET', key('cluster', cluster), 'nodes')
  versions[i] = type(version) == 'string' and version or ''
end
return {now, 'ok', {live, versions}}

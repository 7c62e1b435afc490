-- Reads a cluster. With a token, first takes its lease, or takes it over if it has expired.
-- Given: cluster, and to lease it: token, lease_ttl, listing_grace.
-- Returns: 'unknown', 'held', or 'ok' and {versions, revision, spec, state, nodes, open, news}.
local cluster = given.cluster
local spec = redis.call('HGET', key('clusters'), cluster)
if not spec then return {now, 'unknown'} end

local stored = redis.call('HMGET', key('cluster', cluster), 'token', 'lease_until', 'revision', 'state')
local token, lease_until, revision, state = stored[1], stored[2], stored[3], stored[4]
if given.token then
  if token and token ~= given.token and tonumber(lease_until) > now then
    redis.call('ZADD', key('due'), lease_until, cluster)
    return {now, 'held'}
  end
  hold_lease(cluster)
  -- A listing holds other clusters up for a limited time, which starts at the first try.
  redis.call('ZADD', key('unlisted'), 'XX', 'LT', digits(now + given.listing_grace), cluster)
end

return {now, 'ok', {
  redis.call('HMGET', key('fleet'), 'version', 'inventory'),
  revision,
  spec,
  state or '{}',
  redis.call('HVALS', key('nodes', cluster)),
  actions_of(cluster, redis.call('SMEMBERS', key('open', cluster))),
  news(cluster),
}}

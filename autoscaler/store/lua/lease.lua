-- Reads a cluster. With a token, first takes its lease, or takes it over if it has expired.
-- Given: cluster; to lease it: token, lease_ttl, listing_grace; to keep workers from writing: reserve.
--   known? {version, count} names the nodes that the caller has; with partial, it needs few.
-- Returns: 'unknown', 'leased', or 'ok' and {versions, stored fields, spec, nodes, open, updates}.
-- Uses: leases, read_nodes, updates
local cluster = given.cluster
local spec = redis.call('HGET', key('clusters'), cluster)
if not spec then return {now, 'unknown'} end

if given.token then
  local lease = redis.call('HMGET', key('cluster', cluster), 'token', 'leased_at', 'lease_until')
  if lease[1] and lease[1] ~= given.token and is_running(lease[2], lease[3]) then
    redis.call('ZADD', key('due'), lease[3], cluster)
    -- Whatever made it due is for the holder to see.
    redis.call('SADD', key('nudged'), cluster)
    return {now, 'leased'}
  end
  take_lease(cluster, given.token)
  note_time()
  -- A listing blocks other clusters' claims for a limited time, which starts at the first try.
  redis.call('ZADD', key('unlisted'), 'XX', 'LT', digits(now + given.listing_grace), cluster)
elseif (given.reserve or 0) > 0 then
  local expiry = digits(now + given.reserve)
  redis.call('HSET', key('cluster', cluster), 'reserved_at', digits(now), 'reserved_until', expiry)
end

local stored = redis.call('HMGET', key('cluster', cluster),
  'revision', 'state', 'written', 'shift', 'fault', 'revisions', 'forecasts', 'notable', 'nodes')
local version, notable = table.remove(stored) or '', table.remove(stored)
-- The cause of a fault may be a damaged node, which shows only if all are read.
if stored[5] then notable = false end
return {now, 'ok', {
  redis.call('HMGET', key('fleet'), 'version', 'inventory'),
  stored,
  spec,
  read_nodes(cluster, version, notable),
  actions_of(cluster, redis.call('SMEMBERS', key('open', cluster))),
  updates(cluster),
}}

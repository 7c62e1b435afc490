-- Takes or renews the lease of the one controller that may pre-empt.
-- Given: token, lease_ttl, where 0 gives the lease up.
-- Returns: 'ok', or 'leased' if another has it.
-- Uses: leases
local hash = key('preemption')
local lease = redis.call('HMGET', hash, 'token', 'leased_at', 'lease_until')
if lease[1] ~= given.token and is_running(lease[2], lease[3]) then return {now, 'leased'} end
redis.call('HSET', hash, 'token', given.token, 'leased_at', digits(now), 'lease_until', digits(now + given.lease_ttl))
return {now, 'ok'}

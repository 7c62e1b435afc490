-- Precedes the scripts that take or check a lease.

-- Whether a lease or a reservation holds. One that began in the future is not trusted.
local function is_running(start, expiry)
  return expiry and tonumber(expiry) > now and tonumber(start or 0) <= now + JUMP
end

-- Keeps the latest time at which anything was dated, by which due.lua knows a jump back.
local function note_time()
  if tonumber(redis.call('HGET', key('clock'), 'latest') or 0) < now - 1000 then
    redis.call('HSET', key('clock'), 'latest', digits(now))
  end
end

-- The token of a cluster that is set aside after a failed step.
local NOBODY = 'nobody'

local function take_lease(cluster, token)
  local expiry = digits(now + given.lease_ttl)
  redis.call('HSET', key('cluster', cluster), 'token', token, 'leased_at', digits(now), 'lease_until', expiry)
  redis.call('ZADD', key('due'), expiry, cluster)
  redis.call('SREM', key('nudged'), cluster)
end

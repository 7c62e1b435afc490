-- Takes or renews the lease on one receiver, stores what its holder has done, and reads on.
-- Given: receiver, token, lease_ttl (0 releases it); done? (the entry to remove), dropped?, error?,
--   notifications?, announced? {field: JSON, or '' to remove it}.
-- Returns: 'leased', or 'ok' and the oldest entry or ''.
local hash, outbox = key('notify', given.receiver), key('notify', given.receiver, 'outbox')
local lease = redis.call('HMGET', hash, 'token', 'leased_at', 'lease_until')
if lease[1] ~= given.token and is_running(lease[2], lease[3]) then return {now, 'leased'} end

-- A full Redis refuses a script only at its first write, and never refuses a removal.
if given.done then redis.call('LREM', outbox, 1, given.done) end
if given.done or redis.call('EXISTS', outbox) == 0 then redis.call('HDEL', hash, 'error') end
-- Renewing at every call would write to the disk twice a second.
if lease[1] ~= given.token or given.lease_ttl == 0 or math.abs(now - lease[2]) > given.lease_ttl / 3 then
  redis.call('HSET', hash, 'token', given.token, 'leased_at', digits(now), 'lease_until', digits(now + given.lease_ttl))
end
if given.error then redis.call('HSET', hash, 'error', given.error) end
if given.dropped then redis.call('HINCRBY', hash, 'dropped', 1) end
for field, json in pairs(given.announced or {}) do
  if json == '' then
    redis.call('HDEL', key('notify', given.receiver, 'announced'), field)
  else
    redis.call('HSET', key('notify', given.receiver, 'announced'), field, json)
  end
end
queue_notifications(given.notifications)
return {now, 'ok', redis.call('LINDEX', outbox, 0) or ''}

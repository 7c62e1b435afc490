-- Takes or renews the lease on one receiver, stores what its holder has done, and reads on.
-- Given: receiver, token, lease_ttl (0 releases it); done? (the SHA-1 of the entry to remove),
--   dropped?, error?, notifications?, announced? {field: JSON, or '' to remove it}.
-- Returns: 'damaged' and the key that it has removed, 'leased', or 'ok' and the oldest entry or ''.
-- Uses: leases, outbox
local hash, outbox = key('notify', given.receiver), key('notify', given.receiver, 'outbox')
local announced = key('notify', given.receiver, 'announced')
for _, name in ipairs({hash, outbox, announced, key('conditions')}) do
  local found = redis.call('TYPE', name).ok
  if found ~= 'none' and found ~= (name == outbox and 'list' or 'hash') then
    redis.call('UNLINK', name)
    return {now, 'damaged', name}
  end
end
local lease = redis.call('HMGET', hash, 'token', 'leased_at', 'lease_until')
local leased_at = tonumber(lease[2]) or 0
if lease[1] ~= given.token and is_running(leased_at, tonumber(lease[3])) then return {now, 'leased'} end

-- A full Redis refuses a script only at its first write, and never refuses a removal, even of nothing.
redis.call('HDEL', hash, '')
if given.done == redis.sha1hex(redis.call('LINDEX', outbox, 0) or '') then redis.call('LPOP', outbox) end
if given.done or redis.call('EXISTS', outbox) == 0 then redis.call('HDEL', hash, 'error') end
-- Renewing at every call would write to the disk twice a second.
if lease[1] ~= given.token or given.lease_ttl == 0 or math.abs(now - leased_at) > given.lease_ttl / 3 then
  redis.call('HSET', hash, 'token', given.token, 'leased_at', digits(now), 'lease_until', digits(now + given.lease_ttl))
end
if given.error then redis.call('HSET', hash, 'error', given.error) end
if given.dropped then count_dropped(given.receiver) end
for field, json in pairs(given.announced or {}) do
  if json == '' then
    redis.call('HDEL', announced, field)
  else
    redis.call('HSET', announced, field, json)
  end
end
queue_notifications(given.notifications)
return {now, 'ok', redis.call('LINDEX', outbox, 0) or ''}

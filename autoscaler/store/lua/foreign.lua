-- Replaces the foreign machines of some hosts, and their share of the usage.
-- Given: hosts [{field, old, new}], where the last two are JSON or '' for none; version.
-- Returns: 'stale' if a host has neither, or 'ok'.
-- Uses: host_states, usage
local changing = {}
for _, host in ipairs(given.hosts) do
  local stored = redis.call('HGET', key('foreign'), host.field) or ''
  if stored ~= host.new then
    if stored ~= host.old then return {now, 'stale'} end
    changing[#changing + 1] = host
  end
end
local released = false
for _, host in ipairs(changing) do
  count_claim(host.old, '-')
  count_claim(host.new, '')
  if host.new == '' then
    redis.call('HDEL', key('foreign'), host.field)
  else
    redis.call('HSET', key('foreign'), host.field, host.new)
  end
  released = released or (host.old ~= '' and #cjson.decode(host.old).usage > 0)
end
-- There may be room now where there was none.
if released then wake_wanting_hosts(given.version) end
log_usage()
return {now, 'ok'}

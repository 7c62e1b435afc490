-- Replaces the foreign machines of some hosts, and their share of the usage.
-- Given: hosts {field: JSON, or '' for none}, version.
-- Returns: 'ok'.
local changed = false
for field, json in pairs(given.hosts) do
  local stored = redis.call('HGET', key('foreign'), field) or ''
  if stored ~= json then
    count_claim(stored, '-')
    count_claim(json, '')
    if json == '' then
      redis.call('HDEL', key('foreign'), field)
    else
      redis.call('HSET', key('foreign'), field, json)
    end
    changed = changed or (stored ~= '' and #cjson.decode(stored).usage > 0)
  end
end
-- There may be room now where there was none.
if changed then wake_wanting_hosts(given.version) end
log_usage()
return {now, 'ok'}

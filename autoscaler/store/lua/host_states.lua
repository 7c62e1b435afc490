-- Precedes the scripts that change which hosts are drained or unreachable.
-- Uses: usage

-- New room wakes only the clusters whose last try found no host.
local function wake_wanting_hosts(version)
  redis.call('SET', key('hosts-opened'), version)
  for _, name in ipairs(redis.call('SMEMBERS', key('wanting-hosts'))) do
    redis.call('ZADD', key('due'), digits(now), name)
  end
  redis.call('DEL', key('wanting-hosts'))
end

local function set_host_state(field, active, version)
  local changed = active and redis.call('HSETNX', key('host-states'), field, digits(now))
    or redis.call('HDEL', key('host-states'), field)
  if changed == 0 then return end
  state_lines[#state_lines + 1] = '[' .. field .. ',' .. tostring(active) .. ']'
  if not active then wake_wanting_hosts(version) end
end

-- Replaces what one cluster reports. A host is unreachable for as long as any cluster says so.
local function report_unreachable(cluster, fields, version)
  local reported, kept = key('unreachable', cluster), {}
  for _, field in ipairs(fields) do
    kept[field] = true
    redis.call('SADD', reported, field)
    redis.call('SADD', key('host-clusters', field), cluster)
    set_host_state(field, true, version)
  end
  for _, field in ipairs(redis.call('SMEMBERS', reported)) do
    if not kept[field] then
      redis.call('SREM', reported, field)
      redis.call('SREM', key('host-clusters', field), cluster)
      set_host_state(field, redis.call('EXISTS', key('host-clusters', field)) == 1, version)
    end
  end
end

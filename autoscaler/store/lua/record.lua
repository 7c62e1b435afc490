-- Appends alarms to their clusters' inboxes, keeps dead letters, and lists all that arrived.
-- Given: fleet? (the version that routed them), window, repeat_window, dead_letters [JSON], cap,
--   arrivals [{entry, fate} or {entry, cluster, id, action, seen?, series?, time?}].
-- Returns: 'stale', or 'ok' and each arrival's fate: its own, its action's id or 'duplicate'.
if given.fleet and given.fleet ~= redis.call('HGET', key('fleet'), 'version') then
  return {now, 'stale'}
end

local function admit(alarm)
  local seen = alarm.seen and key('seen', alarm.cluster, alarm.seen)
  if seen and not redis.call('SET', seen, alarm.id, 'NX', 'PX', given.window) then return false end
  if not alarm.series then return true end
  local series = key('seen', alarm.cluster, 'series', alarm.series)
  local time, action = string.match(redis.call('GET', series) or '', '(%S+) (%S+)')
  if time and alarm.time - tonumber(time) < given.repeat_window then
    if seen then redis.call('SET', seen, action, 'PX', given.window) end
    return false
  end
  local kept = digits(math.max(given.window, given.repeat_window))
  redis.call('SET', series, digits(alarm.time) .. ' ' .. alarm.id, 'PX', kept)
  return true
end

-- Even an empty batch writes, which shows whether Redis and its replicas take writes at all.
redis.call('HINCRBY', key('counts'), 'batches', 1)
local fates, due, received = {}, {}, key('received')
for i, arrival in ipairs(given.arrivals) do
  if not arrival.fate and admit(arrival) then
    fates[i] = arrival.id
    due[arrival.cluster] = true
    redis.call('HSET', key('actions', arrival.cluster), arrival.id, arrival.action)
    redis.call('RPUSH', key('inbox', arrival.cluster), arrival.id)
  else
    fates[i] = arrival.fate or 'duplicate'
    redis.call('HINCRBY', key('counts'), fates[i], 1)
  end
  redis.call('XADD', received, '*', 'entry', arrival.entry, 'fate', fates[i])
end
redis.call('XTRIM', received, 'MAXLEN', given.cap)
for cluster in pairs(due) do redis.call('ZADD', key('due'), digits(now), cluster) end
for _, letter in ipairs(given.dead_letters) do
  redis.call('XADD', key('dead-letters'), 'MAXLEN', given.cap, '*', 'letter', letter)
end
return {now, 'ok', fates}

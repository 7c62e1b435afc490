-- Appends alarms to their clusters' inboxes, and keeps dead letters.
-- Given: alarms [{cluster, id, action, seen?}], window, dead_letters [JSON], dead_letter_cap.
-- Returns: 'ok' and each alarm's fate: 'recorded', 'duplicate' or 'unknown_cluster'.
-- Even an empty batch writes, which shows whether Redis and its replicas take writes at all.
redis.call('HINCRBY', key('counts'), 'batches', 1)
local fates = {}
for i, alarm in ipairs(given.alarms) do
  local cluster = alarm.cluster
  if redis.call('HEXISTS', key('clusters'), cluster) == 0 then
    fates[i] = 'unknown_cluster'
  elseif alarm.seen
    and not redis.call('SET', key('seen', cluster, alarm.seen), alarm.id, 'NX', 'PX', given.window)
  then
    fates[i] = 'duplicate'
    redis.call('HINCRBY', key('counts'), 'duplicate', 1)
  else
    fates[i] = 'recorded'
    redis.call('HSET', key('actions', cluster), alarm.id, alarm.action)
    redis.call('RPUSH', key('inbox', cluster), alarm.id)
    redis.call('ZADD', key('due'), digits(now), cluster)
  end
end
for _, letter in ipairs(given.dead_letters) do
  redis.call('XADD', key('dead-letters'), 'MAXLEN', given.dead_letter_cap, '*', 'letter', letter)
  redis.call('HINCRBY', key('counts'), 'dead_letter', 1)
end
return {now, 'ok', fates}

-- Adds an entry to one list of the audit log.
-- Given: list, entry, cap, logged (or else it also waits for a worker to log it).
-- Returns: 'ok'.
redis.call('SADD', key('audit'), given.list)
redis.call('LPUSH', key('audit', given.list), given.entry)
redis.call('LTRIM', key('audit', given.list), 0, given.cap - 1)
if not given.logged then
  redis.call('RPUSH', key('audit-unlogged'), given.entry)
  redis.call('LTRIM', key('audit-unlogged'), -given.cap, -1)
end
return {now, 'ok'}

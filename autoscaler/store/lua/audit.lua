-- Adds an entry to one list of the audit log.
-- Given: list, entry (without its time), cap, logged (or else it also waits for a worker to log it).
-- Returns: 'ok'.
-- Times rise strictly within a list, even if the clock goes back: readers merge and page by them.
local newest = redis.call('LINDEX', key('audit', given.list), 0)
local last = newest and tonumber(string.match(newest, '"time":([%d.]+)')) or 0
local time = string.format('%.6f', math.max(now / 1000 + clock[2] % 1000 / 1e6, last + 1e-6))
local entry = '{"time":' .. time .. ',' .. string.sub(given.entry, 2)
redis.call('SADD', key('audit'), given.list)
redis.call('LPUSH', key('audit', given.list), entry)
redis.call('LTRIM', key('audit', given.list), 0, given.cap - 1)
if not given.logged then
  redis.call('RPUSH', key('audit-unlogged'), entry)
  redis.call('LTRIM', key('audit-unlogged'), -given.cap, -1)
end
return {now, 'ok'}

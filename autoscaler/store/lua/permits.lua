-- Limits the calls to one driver over all workers. A permit ends with its call's deadline.
-- Given: driver, limit, lifetime, returned [ticket], wanted [ticket] (most deserving first).
-- Returns: 'ok' and the tickets that may go ahead.
-- A worker that takes over a node shows the same ticket, and so inherits the permit.
local permits = key('permits', given.driver)
for _, ticket in ipairs(given.returned) do redis.call('ZREM', permits, ticket) end
redis.call('ZREMRANGEBYSCORE', permits, '-inf', digits(now))

local granted = {}
for _, ticket in ipairs(given.wanted) do
  if redis.call('ZSCORE', permits, ticket) or redis.call('ZCARD', permits) < given.limit then
    redis.call('ZADD', permits, digits(now + given.lifetime), ticket)
    granted[#granted + 1] = ticket
  end
end
return {now, 'ok', granted}

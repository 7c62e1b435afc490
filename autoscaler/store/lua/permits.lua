-- Limits the calls to one back end over all workers, and shares them fairly among clusters.
-- Given: pool, limit, lifetime, and the call keys returned, kept and wanted (highest priority first).
-- Returns: 'ok' and the wanted call keys that may go ahead.
-- A permit that is not renewed expires, so a dead worker's come back. A worker that takes over a
-- node shows the same key, and so inherits the permit.
local permits = key('permits', given.pool)
-- The clusters that were refused while they had none: in order, and with when they last asked.
local queue, asked = key('permits', given.pool, 'queue'), key('permits', given.pool, 'asked')
local expiry = digits(now + given.lifetime)

for _, call in ipairs(given.returned) do redis.call('ZREM', permits, call) end
for _, call in ipairs(given.kept) do redis.call('ZADD', permits, expiry, call) end
if #given.wanted == 0 then return {now, 'ok', {}} end

redis.call('ZREMRANGEBYSCORE', permits, '-inf', digits(now))
-- These two were dated by a clock that has since gone back.
redis.call('ZREMRANGEBYSCORE', permits, digits(now + 4 * given.lifetime), '+inf')
for _, range in ipairs({{'-inf', digits(now - 1000)}, {digits(now + 1000), '+inf'}}) do
  for _, cluster in ipairs(redis.call('ZRANGEBYSCORE', asked, range[1], range[2])) do
    redis.call('ZREM', queue, cluster)
    redis.call('ZREM', asked, cluster)
  end
end

local in_use, counts, free = {}, {}, given.limit
for _, call in ipairs(redis.call('ZRANGE', permits, 0, -1)) do
  local cluster = string.match(call, '^%S+')
  in_use[call], counts[cluster], free = true, (counts[cluster] or 0) + 1, free - 1
end

local granted = {}
local function grant(call)
  redis.call('ZADD', permits, expiry, call)
  granted[#granted + 1] = call
end

for _, call in ipairs(given.wanted) do
  local cluster = string.match(call, '^%S+')
  local own = counts[cluster] or 0
  local spare = free - (redis.call('ZRANK', queue, cluster) or redis.call('ZCARD', queue))
  if in_use[call] then
    grant(call)
  -- The more a cluster holds, the more it must leave. Alone, it gets about three quarters.
  elseif spare > 0 and (own == 0 or own < 4 * (spare - 1)) then
    grant(call)
    counts[cluster], free = own + 1, free - 1
    redis.call('ZREM', queue, cluster)
    redis.call('ZREM', asked, cluster)
  elseif own == 0 then
    local last = redis.call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2]
    redis.call('ZADD', queue, 'NX', digits(tonumber(last or 0) + 1), cluster)
    redis.call('ZADD', asked, digits(now), cluster)
  end
end
return {now, 'ok', granted}

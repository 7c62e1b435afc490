-- Measures how far the workers are behind with what has been recorded.
-- Given: clusters [name].
-- Returns: 'ok' and the sum of their inboxes' lengths, without any that no worker can read.
local sum = 0
for _, cluster in ipairs(given.clusters) do
  if redis.pcall('HEXISTS', key('cluster', cluster), 'fault') == 0 then
    sum = sum + (tonumber(redis.pcall('LLEN', key('inbox', cluster))) or 0)
  end
end
return {now, 'ok', sum}

-- Sums up each cluster in a text that changes whenever a report on it would, the time aside.
-- Given: clusters [name].
-- Returns: 'ok' and the texts.
local versions = {}
for i, cluster in ipairs(given.clusters) do
  -- A damaged key gives a table with an error in it, and must not hide the other clusters.
  local stored = redis.pcall('HMGET', key('cluster', cluster), 'revision', 'fault')
  local waiting = redis.pcall('LLEN', key('inbox', cluster))
  versions[i] = (stored[1] or '') .. ' ' .. (stored[2] or '') .. ' ' .. (tonumber(waiting) or '')
end
return {now, 'ok', versions}

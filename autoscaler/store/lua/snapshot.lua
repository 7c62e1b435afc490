-- Reads one cluster at one moment, with its stored JSON as text.
-- Given: cluster, and whole to get more than its nodes and claims.
-- Returns: 'ok' and {revision, nodes, claims, totals for its quota}, followed if whole by
--   {state, tombstones, cooldowns, actions, inbox, open, changed, unchanged, vanished, revisions,
--   learned, when it was written if that is in the future or else 0, max_jobs}.
local cluster = given.cluster
local stored = redis.call(
  'HMGET', key('cluster', cluster),
  'revision', 'state', 'policies', 'revisions', 'written', 'max_jobs')
-- Totals of another type are counted anew when they are needed.
local totals = redis.pcall('HGETALL', key('charged', cluster))
local reply = {
  stored[1] or '',
  redis.call('HVALS', key('nodes', cluster)),
  redis.call('HGETALL', key('claims', cluster)),
  totals.err and {} or totals,
}
if not given.whole then return {now, 'ok', reply} end

local cooldowns, learned = {}, {}
for policy in string.gmatch(stored[3] or '', '%S+') do
  local name = key('cooldown', cluster, policy)
  local since = redis.call('GET', name)
  if since then cooldowns[#cooldowns + 1] = {policy, since, redis.call('PTTL', name)} end
  local text = redis.pcall('GET', key('learned', cluster, policy))
  if type(text) == 'string' then learned[#learned + 1] = {policy, text} end
end
reply[5] = {
  stored[2] or '{}',
  redis.call('ZRANGE', key('tombstones', cluster), 0, -1, 'WITHSCORES'),
  cooldowns,
  redis.call('HGETALL', key('actions', cluster)),
  redis.call('LRANGE', key('inbox', cluster), 0, -1),
  redis.call('SMEMBERS', key('open', cluster)),
  redis.call('LRANGE', key('history', cluster, 'changed'), 0, -1),
  redis.call('LRANGE', key('history', cluster, 'unchanged'), 0, -1),
  redis.call('HVALS', key('vanished', cluster)),
  stored[4] or '',
  learned,
  tonumber(stored[5] or 0) > now + JUMP and stored[5] or 0,
  tonumber(stored[6]) or 0,
}
return {now, 'ok', reply}

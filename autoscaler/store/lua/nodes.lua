-- Precedes the scripts that write nodes, and writes all that follows from them.
-- Uses: usage
local MOST_TOMBSTONES, MOST_VANISHED = 100000, 10000
-- Sorts a protected node that has vanished behind all others, which are forgotten first.
local PROTECTED = 1e13
local HOLDERS, ASSIGNED = key('holders'), key('assigned')

-- Adds a cluster to those that have a machine on record, or takes it off them.
local function set_holder(field, cluster, holds)
  if holds and redis.call('HSETNX', HOLDERS, field, cluster) == 1 then return end
  local names = {}
  for name in string.gmatch(redis.call('HGET', HOLDERS, field) or '', '%S+') do
    if name ~= cluster then names[#names + 1] = name end
  end
  local contested = #names > 0
  if holds then names[#names + 1] = cluster end
  if #names == 0 then
    redis.call('HDEL', HOLDERS, field)
  else
    redis.call('HSET', HOLDERS, field, table.concat(names, ' '))
  end
  if not contested then return end
  redis.call('SREM', key('shared', cluster), field)
  for _, name in ipairs(names) do
    redis.call(#names > 1 and 'SADD' or 'SREM', key('shared', name), field)
  end
end

-- The set scores a member by when it is forgotten.
local function add_expiring(set, members, most)
  if not members then return end
  for member, expiry in pairs(members) do redis.call('ZADD', set, digits(expiry), member) end
  redis.call('ZREMRANGEBYSCORE', set, '-inf', digits(now))
  if most then redis.call('ZREMRANGEBYRANK', set, 0, -most - 1) end
  local last = redis.call('ZRANGE', set, -1, -1)[1]
  if last then redis.call('PEXPIREAT', set, digits(tonumber(redis.call('ZSCORE', set, last)))) end
end

local function write_nodes(cluster)
  local vanished, order = key('vanished', cluster), key('vanished-order', cluster)
  local nodes = key('nodes', cluster)
  for node, json in pairs(given.nodes or {}) do redis.call('HSET', nodes, node, json) end
  for node, claim in pairs(given.claims or {}) do
    set_claim(cluster, node, claim, given.next_revision)
  end
  local any_vanished = given.added and redis.call('EXISTS', vanished) == 1
  for node, field in pairs(given.added or {}) do
    set_holder(field, cluster, true)
    if any_vanished and redis.call('HDEL', vanished, node) == 1 then redis.call('ZREM', order, node) end
  end
  for node, field in pairs(given.removed or {}) do
    redis.call('HDEL', nodes, node)
    set_claim(cluster, node, false, given.next_revision)
    set_holder(field, cluster, false)
    local deleted = given.tombstones and given.tombstones[node]
    if deleted and redis.call('HGET', ASSIGNED, field) == cluster then redis.call('HDEL', ASSIGNED, field) end
  end
  for _, field in ipairs(given.assigned or {}) do redis.call('HSET', ASSIGNED, field, cluster) end
  for _, node in ipairs(given.vanished or {}) do
    redis.call('HSET', vanished, node.id, node.json)
    redis.call('ZADD', order, digits(now + (node.protected and PROTECTED or 0)), node.id)
    if redis.call('ZCARD', order) > MOST_VANISHED then
      redis.call('HDEL', vanished, redis.call('ZPOPMIN', order)[1])
    end
  end
  for _, node in ipairs(given.revived or {}) do
    redis.call('ZREM', key('tombstones', cluster), node)
  end
  add_expiring(key('tombstones', cluster), given.tombstones, MOST_TOMBSTONES)
  -- The hosts on which a create has failed lately.
  add_expiring(key('shunned'), given.penalized)
end

-- Gives the nodes a new version, and notes for read_nodes.lua what has changed and what is notable.
local LOG_LENGTH, LONGEST_ENTRY = 50, 200
local function log_nodes(cluster)
  local hash, log, ids, growth = key('cluster', cluster), key('node-log', cluster), {}, 0
  for id in pairs(given.nodes or {}) do ids[#ids + 1] = id end
  for id in pairs(given.removed or {}) do ids[#ids + 1], growth = id, growth - 1 end
  for _ in pairs(given.added or {}) do growth = growth + 1 end
  local entry = {from = redis.call('HGET', hash, 'nodes') or '', to = given.next_revision, ids = ids, growth = growth}
  redis.call('HSET', hash, 'nodes', entry.to, 'notable', entry.to .. ' ' .. given.notable.ids)
  -- Without the log, readers read all. So a damaged one is dropped too.
  if #ids > LONGEST_ENTRY or type(redis.pcall('LPUSH', log, cjson.encode(entry))) ~= 'number' then
    return redis.call('DEL', log)
  end
  redis.call('LTRIM', log, 0, LOG_LENGTH - 1)
  redis.call('EXPIRE', log, NODE_LOG_SECONDS)
end

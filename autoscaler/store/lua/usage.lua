-- Precedes the scripts that change claims, and keeps the sums that follow from them.

-- What this call has changed of usage and host states, for the filter workers to catch up on.
local usage_lines, state_lines = {}, {}

local function host_of(entry)
  return type(entry.claim) == 'table' and entry.claim.host or nil
end

-- Returns the name of the claim's host, if it has one.
local function count_claim(claim, sign)
  if not claim or claim == '' then return end
  local entry = cjson.decode(claim)
  for _, share in ipairs(entry.usage) do
    local used = redis.call('HINCRBY', key('usage'), share.field, sign .. share.amount)
    if used == 0 then redis.call('HDEL', key('usage'), share.field) end
    usage_lines[#usage_lines + 1] = '[' .. share.field .. ',' .. digits(used) .. ']'
  end
  return host_of(entry)
end

local function count_host(hosts, name, change)
  if name and redis.call('HINCRBY', hosts, name, change) == 0 then redis.call('HDEL', hosts, name) end
end

-- Adds what a claim counts for in a quota to a cluster's totals, where '' counts the nodes.
local function count_charge(totals, claim, sign)
  if not claim or claim == '' then return end
  local entry = cjson.decode(claim)
  for resource, amount in pairs(entry.charge or (entry.claim and entry.claim.resources) or {}) do
    if amount > 0 then redis.call('HINCRBY', totals, resource, sign .. digits(amount)) end
  end
  redis.call('HINCRBY', totals, '', sign .. '1')
end

-- Makes a node's claim `claim`: '' while it waits for a host, and false once it needs none.
local function set_claim(cluster, node, claim, version)
  local stored = redis.call('HGET', key('claims', cluster), node)
  if stored == claim then return end
  -- The counts by host are of use only if they have followed every change so far.
  local hosts = key('claimed-hosts', cluster)
  local as_of = redis.pcall('HGET', hosts, '')
  local hosts_counted = as_of and as_of == redis.call('HGET', key('cluster', cluster), 'claims')
  if not hosts_counted then
    redis.call('DEL', hosts)
    hosts_counted = redis.call('EXISTS', key('claims', cluster)) == 0
  end
  redis.call('HSET', key('cluster', cluster), 'claims', version)
  local from, to = count_claim(stored, '-'), count_claim(claim, '')
  if hosts_counted and pcall(count_host, hosts, from, -1) and pcall(count_host, hosts, to, 1) then
    redis.call('HSET', hosts, '', version)
  else
    redis.call('DEL', hosts)
  end
  -- They exist only once a quota has needed them.
  local totals = key('charged', cluster)
  if redis.call('EXISTS', totals) == 1 then
    -- Damaged ones must not stop the script halfway. They are counted anew when they are needed.
    local counted = pcall(count_charge, totals, stored, '-') and pcall(count_charge, totals, claim, '')
    if not counted then redis.call('DEL', totals) end
  end
  if claim then
    redis.call('HSET', key('claims', cluster), node, claim)
  else
    redis.call('HDEL', key('claims', cluster), node)
  end
end

local function log_usage()
  if #usage_lines + #state_lines == 0 then return end
  local used = '[' .. table.concat(usage_lines, ',') .. ']'
  local states = '[' .. table.concat(state_lines, ',') .. ']'
  redis.call('XADD', key('usage-log'), 'MAXLEN', '~', 1000, '*', 'used', used, 'states', states)
end

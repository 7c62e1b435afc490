-- Precedes the scripts that need to know how much of its quota a project uses.
-- Uses: usage

local function is_damaged(totals)
  local amounts = redis.pcall('HVALS', totals)
  for _, amount in ipairs(amounts) do
    if not string.match(amount, '^%d+$') then return true end
  end
  return amounts.err ~= nil
end

-- Returns the sum of some clusters' totals, and first counts those that are not stored.
local function charged(clusters)
  local sum = {}
  for _, cluster in ipairs(clusters) do
    local totals = key('charged', cluster)
    if is_damaged(totals) then redis.call('DEL', totals) end
    if redis.call('EXISTS', totals) == 0 then
      -- A damaged claim must fail here, before half of the totals have been written.
      local claims = redis.call('HVALS', key('claims', cluster))
      for _, claim in ipairs(claims) do
        if claim ~= '' then cjson.decode(claim) end
      end
      for _, claim in ipairs(claims) do count_charge(totals, claim, '') end
    end
    local found = redis.call('HGETALL', totals)
    for i = 1, #found, 2 do sum[found[i]] = (sum[found[i]] or 0) + found[i + 1] end
  end
  return sum
end

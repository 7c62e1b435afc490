-- Corrects claims and usage, where what they were worked out from still holds.
-- Given: clusters [{name, revision, claims {node: JSON, '' or false}}], version,
--   usage {field: {found, right}}.
-- Returns: 'ok'. What has changed meanwhile is left for another try.
-- Uses: usage
for _, cluster in ipairs(given.clusters) do
  if redis.call('HGET', key('cluster', cluster.name), 'revision') == cluster.revision then
    redis.call('HSET', key('cluster', cluster.name), 'claims', given.version)
    redis.call('DEL', key('charged', cluster.name))
    -- Not through set_claim, which would take the wrong claim's word for what was counted.
    for node, claim in pairs(cluster.claims) do
      if claim then
        redis.call('HSET', key('claims', cluster.name), node, claim)
      else
        redis.call('HDEL', key('claims', cluster.name), node)
      end
    end
  end
end
for field, amounts in pairs(given.usage) do
  if tonumber(redis.call('HGET', key('usage'), field) or 0) == amounts.found then
    redis.call('HSET', key('usage'), field, digits(amounts.right))
    if amounts.right == 0 then redis.call('HDEL', key('usage'), field) end
    usage_lines[#usage_lines + 1] = '[' .. field .. ',' .. digits(amounts.right) .. ']'
  end
end
log_usage()
return {now, 'ok'}

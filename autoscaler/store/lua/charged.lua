-- Reads what some clusters' nodes count for in a quota together. It stores any totals that are missing.
-- Given: clusters [name].
-- Returns: 'ok' and [{resource, amount}], or 'damaged' if a claim cannot be read.
-- Uses: quotas
local readable, sum = pcall(charged, given.clusters)
if not readable then return {now, 'damaged'} end
local amounts = {}
for resource, amount in pairs(sum) do
  amounts[#amounts + 1] = {resource, digits(amount)}
end
return {now, 'ok', amounts}

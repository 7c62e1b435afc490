-- Precedes every script. ARGV[1] is the key prefix and ARGV[2] a JSON object, `given`.
-- A script returns {now, status, value?}, and its comment leaves out `now`. Any returns 'schema' and
-- what is stored if the format is another or no fleet is applied. `given` may waive the second with
-- before_fleet, or both with any_schema.
-- A file's `Uses` line names the files that are put before it, after this one.
-- Stored JSON is never encoded here: cjson would round numbers and turn [] into {}.
-- Times are milliseconds. Lua does not roll back, so every script checks before it writes.
local given = cjson.decode(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local prefix = ARGV[1]

-- A step calls this dozens of times, so it makes no table of its arguments.
local function key(first, second, third)
  if third then return prefix .. first .. ':' .. second .. ':' .. third end
  if second then return prefix .. first .. ':' .. second end
  return prefix .. first
end

local function digits(number)
  return string.format('%.0f', number)
end

local schema = redis.call('GET', key('schema'))
if schema ~= SCHEMA and (schema or not given.before_fleet) and not given.any_schema then
  return {now, 'schema', schema or ''}
end

local function wake_all()
  for _, name in ipairs(redis.call('HKEYS', key('clusters'))) do
    redis.call('ZADD', key('due'), digits(now), name)
  end
end

-- Precedes the scripts that write or check nodes' reports. Their times are stored less the clock's shift,
-- except `asked_at`, which is Redis's own time.

-- Stores a report for the next step to read, and returns its number.
local function store_report(cluster, node, report)
  local number = redis.call('HINCRBY', key('cluster', cluster), 'reports', 1)
  local json = string.format(
    '{"work":"%s","since":%.0f,"until":%.0f,"length":%.0f,"jobs":%.0f,"key_id":%s,"job":%s,"ended":"%s"%s%s}',
    report.work, report.since, report['until'] or 0, report.length or 0, report.jobs,
    cjson.encode(report.key_id or ''), report.job and cjson.encode(report.job) or 'false', report.ended or '',
    report.asked_at and string.format(',"asked_at":%.0f', report.asked_at) or '',
    report.extended and ',"extended":true' or '')
  redis.call('HSET', key('reports', cluster), node, json)
  redis.call('ZADD', key('report-order', cluster), number, node)
  return number
end

-- A step costs more in a large cluster, so there more reports share one.
local function report_delay(cluster)
  return redis.call('HLEN', key('nodes', cluster)) * REPORT_DELAY
end

local function is_busy(cluster, node, shift)
  local stored = redis.call('HGET', key('reports', cluster), node)
  local report = stored and cjson.decode(stored)
  return report and report.work == 'busy' and report['until'] + shift > now
end

-- Writes what a step has changed of `Reports`.
local function write_reports(cluster, shift)
  for node, report in pairs(given.presumed or {}) do
    if redis.call('HEXISTS', key('reports', cluster), node) == 0 then
      report.since, report['until'] = now - shift, now - shift + report.length
      store_report(cluster, node, report)
    end
  end
  for node in pairs(given.removed or {}) do
    if redis.call('HDEL', key('reports', cluster), node) == 1 then
      redis.call('ZREM', key('report-order', cluster), node)
    end
  end
  if given.max_jobs then redis.call('HSET', key('cluster', cluster), 'max_jobs', given.max_jobs) end
  if given.replaced then
    redis.call('DEL', key('replaced', cluster))
    for _, node in ipairs(given.replaced.nodes) do redis.call('SADD', key('replaced', cluster), node) end
  end
end

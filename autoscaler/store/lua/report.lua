-- Takes a node's report. With commit.lua, it decides whether a job or a removal gets the node.
-- Given: cluster, node, key_id, work, job?, and for 'busy': length.
-- Returns: 'gone', 'unknown' (Redis may have lost it), or 'ok' or 'refused' and {work, jobs}.
-- Its cost does not depend on the cluster's size, and it leaves the revision as it is.
-- `Sandbox.report` repeats the rule, for reports with no job id.
-- Uses: reports
local cluster, id = given.cluster, given.node
local hash = key('cluster', cluster)
local ENDED_JOBS_KEPT = 8

-- Whether a listing may yet find a node that is not on record.
local function may_be_found()
  local ended = redis.call('ZSCORE', key('tombstones', cluster), id)
    or redis.call('HEXISTS', key('vanished', cluster), id) == 1
  local unapplied = redis.call('EXISTS', hash) == 0 and redis.call('EXISTS', key('unclaimed')) == 1
  local unlisted = unapplied or redis.call('ZSCORE', key('unlisted'), cluster)
    or redis.call('EXISTS', key('recovering'), key('unreachable', cluster)) > 0
  return unlisted and not ended
end

-- The time as reports store it, and whether that is a guess: after a jump back that no worker has
-- reported, it is the time of the last commit, and due.lua dates the report again.
local function stored_time()
  local shift, latest = unpack(redis.call('HMGET', key('clock'), 'shift', 'latest'))
  latest = tonumber(latest or 0)
  local guessed = latest > now + JUMP
  return (guessed and latest or now) - tonumber(shift or 0), guessed
end

local stored = redis.call('HGET', key('nodes', cluster), id)
if not stored then return {now, may_be_found() and 'unknown' or 'gone'} end
local node = cjson.decode(stored)
if node.phase == 'lost' then return {now, 'gone'} end

local last = redis.call('HGET', key('reports', cluster), id)
local report = last and cjson.decode(last) or {jobs = 0}
local was, was_until, time, guessed = report.work, report['until'] or 0, stored_time()
local asks = given.work == 'busy'

-- 1. Is it late? A request that was held up on its way may arrive after a later one.
local digest, ended = given.job and redis.sha1hex(given.job):sub(1, 12) .. ' ', report.ended or ''
local has_ended = digest and (ended:find(digest, 1, true) or (given.job == report.job and was ~= 'busy'))
local of_other_job = given.job and report.job and given.job ~= report.job
local late_idle = given.work == 'idle' and (has_ended or of_other_job)
local notes_end = digest and not (asks or has_ended or late_idle)
if notes_end then report.ended = (digest .. ended):sub(1, ENDED_JOBS_KEPT * #digest) end

-- 2. Does it end a job, and is the node then done?
local work = was or 'idle'
if was == 'busy' and not (asks or late_idle) then
  local has_successor = redis.call('SISMEMBER', key('replaced', cluster), id) == 1
  work, report.jobs = has_successor and not node.protected and 'done' or 'idle', report.jobs + 1
end
local max_jobs = tonumber(redis.call('HGET', hash, 'max_jobs') or 0)
-- A backup holds no reports, so it may have had a job, though no worker has presumed that yet.
if max_jobs > 0 and node.restored and not (last or asks) then report.jobs = 1 end
if given.work == 'done' or (work == 'idle' and max_jobs > 0 and report.jobs >= max_jobs) then
  work = 'done'
end

-- 3. May it take or renew a job? Past `finishing`, its busy time had expired and its removal begun.
local leaving = node.goal == 'gone'
local may_take = work == 'idle' and not leaving
local may_renew = work == 'busy' and (not leaving or node.phase == 'finishing')
local granted = asks and not has_ended and (may_take or may_renew)
if granted then
  work, report['until'], report.length, report.job = 'busy', time + given.length, given.length, given.job
  report.asked_at, report.extended = guessed and now, false
end

-- 4. Store what has changed, and wake a worker if that matters to a decision.
local changed = work ~= was
if changed then report.since = time end
if changed or granted or notes_end or report.key_id ~= given.key_id then
  report.work, report.key_id = work, given.key_id
  local number = store_report(cluster, id, report)
  if changed and granted then redis.call('HINCRBY', hash, 'jobs_started', 1) end
  -- A renewal matters only if it ends sooner than a worker has allowed for.
  if changed or (granted and report['until'] < was_until) then
    redis.call('HSET', hash, 'urgent_report', number)
    redis.call('ZADD', key('due'), 'LT', digits(now + report_delay(cluster)), cluster)
  end
end
return {now, asks and not granted and 'refused' or 'ok', {work, report.jobs}}

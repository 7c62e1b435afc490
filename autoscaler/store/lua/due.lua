-- Names the clusters that are due, after dealing with any jump of the clock.
-- Given: limit; jump, which the worker has seen or 0; shift, the sum that it knew before that; and
--   time, which it expects after that jump.
--   Now and then also offset, which is Redis's time less that of the monotonic clock named clock.
-- Returns: 'ok', or 'behind' if the time is earlier than expected and the jump was not taken; and
--   {the sum of all jumps, names, the leased clusters that have updates}.
-- Uses: reports
local stored = redis.call('HMGET', key('clock'), 'shift', 'latest')
local shift, latest = tonumber(stored[1] or 0), tonumber(stored[2] or 0)

-- The shift moves every report, but one that was made after the jump must keep its busy time.
local function keep_busy_time(cluster, node, json)
  local report = cjson.decode(json)
  -- Only once, or a clock that keeps jumping would keep a silent node busy.
  if report.work ~= 'busy' or report.extended then return end
  local end_if_asked_now = now + report.length - shift
  local end_if_asked_after_jump = report.asked_at and math.min(report.asked_at, now) + report.length - shift
    or report['until'] - given.jump
  -- One that is dated in the future was made before the jump. Any other may have been made after.
  if report['until'] < end_if_asked_after_jump and end_if_asked_after_jump <= end_if_asked_now + JUMP then
    report['until'], report.asked_at, report.extended = end_if_asked_after_jump, nil, true
    store_report(cluster, node, report)
  end
end

local function keep_busy_times()
  for _, cluster in ipairs(redis.call('HKEYS', key('clusters'))) do
    -- Damage is for the cluster's own step to report, and must not stop every worker's poll.
    local found = redis.pcall('HGETALL', key('reports', cluster))
    for i = 1, #found, 2 do pcall(keep_busy_time, cluster, found[i], found[i + 1]) end
  end
end

-- This reply is then the first to show the worker a jump back, which its next call reports.
-- `latest` must not go back before the shift does, or report.lua would shorten a busy time.
local behind = given.time > now + JUMP

-- Even if no worker saw it happen, a commit that is dated in the future shows a jump back.
if not behind and (given.jump ~= 0 or latest > now + JUMP) then
  -- Every worker reports the same jump, and only the first one counts.
  local is_new_jump = shift == given.shift and given.jump ~= 0
  if is_new_jump then shift = shift + given.jump end
  redis.call('HSET', key('clock'), 'shift', digits(shift), 'latest', digits(now))
  if is_new_jump then keep_busy_times() end
  wake_all()
  redis.call('DEL', key('shunned'))
  for set, most in pairs({[key('presence')] = 10000, [key('unlisted')] = 60000}) do
    for _, member in ipairs(redis.call('ZRANGEBYSCORE', set, digits(now + most), '(+inf')) do
      redis.call('ZADD', set, digits(now + most), member)
    end
  end
end
if given.offset then
  -- For the next worker on that machine. A full Redis may refuse it, and must still be answered.
  redis.pcall('SET', key('clock', given.clock), digits(given.offset - given.shift), 'EX', 30 * 86400)
end
local names = redis.call('ZRANGEBYSCORE', key('due'), '-inf', digits(now), 'LIMIT', 0, given.limit)
local nudged = redis.call('SRANDMEMBER', key('nudged'), 1000)
return {now, behind and 'behind' or 'ok', {digits(shift), names, nudged}}

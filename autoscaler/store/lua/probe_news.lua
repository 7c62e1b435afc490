-- Appends verdicts of probes to a cluster's inbox, unless no worker is emptying that.
-- Given: cluster, id, news (JSON).
-- Returns: 'ok', or 'refused'.
-- Uses: inbox
local cluster, LONGEST_INBOX = given.cluster, 1000
local inbox = key('inbox', cluster)
if redis.call('HEXISTS', key('clusters'), cluster) == 0 or redis.call('LLEN', inbox) >= LONGEST_INBOX then
  return {now, 'refused'}
end
deliver(cluster, given.id, given.news)
return {now, 'ok'}

-- Lease the keys that are due. Returns {revision, watermark, keys with their timers}, or nil if the store is
-- being rebuilt or is behind one of the trailing (partition, offset) arguments.
local now, limit = read_argument(), read_argument()
local lease_seconds, min_revision = tonumber(read_argument()), tonumber(read_argument())
local immediate_timer = read_argument()
if is_rebuilding() then return false end
while cursor < #ARGV do
  if get_offset(read_argument()) < tonumber(read_argument()) then return false end
end

-- Consumers share one watermark, which never decreases. It expires, so that a wrong clock can be corrected.
local watermark = call('GET', prefix .. 'now')
if watermark and tonumber(watermark) > tonumber(now) then
  now = watermark
else
  call('SET', prefix .. 'now', now, 'EX', 600)
end

local server_seconds = read_clock_microseconds() / 1e6
for _, key in ipairs(call('ZRANGE', LEASES, '-inf', server_seconds, 'BYSCORE')) do
  call('ZADD', TIMERS, 'LT', immediate_timer, key)
  call('ZREM', LEASES, key)
end

local due = call('ZRANGE', TIMERS, '-inf', now, 'BYSCORE', 'LIMIT', 0, limit, 'WITHSCORES')
for i = 1, #due, 2 do
  call('ZADD', LEASES, server_seconds + lease_seconds, due[i])
  call('ZREM', TIMERS, due[i])
end
return {allocate_revision(min_revision), now, due}

-- Make keys due immediately. Arguments: the immediate timer, then the keys.
local immediate_timer, revision = read_argument(), allocate_revision()
while cursor < #ARGV do
  local key = read_argument()
  call('HSET', REVISIONS, key, revision)
  call('ZADD', TIMERS, 'LT', immediate_timer, key)
end

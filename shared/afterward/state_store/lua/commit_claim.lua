-- Apply the `KeyUpdate`s of a claim and release their leases. Keys modified after the claim are due again.
local revision, immediate_timer = tonumber(read_argument()), read_argument()

local function delete_fact(key, resource, fact, resource_key)
  call('HDEL', FACTS .. key, fact)
  if resource_key == '' then
    call('HDEL', RESOURCE_KEYS, resource)
  else
    call('HSET', RESOURCE_KEYS, resource, resource_key)
  end
end

local function unlink_key(key)
  for _, linked_key in ipairs(call('SMEMBERS', LINKS .. key)) do call('SREM', LINKS .. linked_key, key) end
  call('DEL', LINKS .. key)
end

while cursor < #ARGV do
  local next_due_at, latest_prediction_time = read_argument(), read_argument()
  local key_count = tonumber(read_argument())
  local deletion_count, unlink_count = tonumber(read_argument()), tonumber(read_argument())
  local keys, is_modified = {}, false
  for i = 1, key_count do
    keys[i] = read_argument()
    is_modified = is_modified or tonumber(call('HGET', REVISIONS, keys[i]) or 0) > revision
    call('ZREM', LEASES, keys[i])
  end

  if is_modified then
    cursor = cursor + 4 * deletion_count + unlink_count
    call('ZADD', TIMERS, 'LT', immediate_timer, keys[1])
  else
    for _ = 1, deletion_count do delete_fact(read_argument(), read_argument(), read_argument(), read_argument()) end
    for _ = 1, unlink_count do unlink_key(read_argument()) end
    for _, key in ipairs(keys) do
      call('ZREM', TIMERS, key)
      if call('EXISTS', FACTS .. key) == 1 then
        call('HSET', PREDICTION_TIMES, key, latest_prediction_time)
      else
        call('HDEL', PREDICTION_TIMES, key)
        if call('EXISTS', LINKS .. key) == 0 then call('HDEL', REVISIONS, key) end
      end
    end
    if next_due_at ~= '' then call('ZADD', TIMERS, next_due_at, keys[1]) end
  end
end

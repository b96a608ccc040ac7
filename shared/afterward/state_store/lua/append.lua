-- Store a batch of facts with its links, timers and offset: see `StateStore.append`. Returns 1 on success.
-- The overhead of each Redis command dominates, so writes are buffered into multi-argument commands.
local format, if_open, retention_due_at = read_argument(), tonumber(read_argument()), read_argument()
local topic_checkpoint, partition = read_argument(), read_argument()
local start_offset, end_offset, topic_id = read_argument(), read_argument(), read_argument()
if partition ~= '' then
  if is_rebuilding() or get_offset(partition) ~= tonumber(start_offset) then return 0 end
  if (call('HGET', CHECKPOINTS, topic_checkpoint) or '') ~= topic_id then return 0 end
end
-- Four parallel lists, then two maps by key.
local keys, timers, affected_times, fact_counts, links, shared_keys = unpack(cmsgpack.unpack(read_argument()))
-- One element for each fact, in the order of the keys.
local resources, fact_lengths = unpack(cmsgpack.unpack(read_argument()))
local serialized_facts, arrivals = read_argument(), read_argument()
local revision, sub, arrival_bytes = allocate_revision(), string.sub, #arrivals / #resources
local MAX_ARGUMENTS = 2000 -- Lua cannot unpack a long list

local function get_hash_fields(hash, fields)
  local values_by_field = {}
  for first = 1, #fields, MAX_ARGUMENTS do
    local values = call('HMGET', hash, unpack(fields, first, math.min(first + MAX_ARGUMENTS - 1, #fields)))
    for i = 1, #values do
      if values[i] then values_by_field[fields[first + i - 1]] = values[i] end
    end
  end
  return values_by_field
end

-- Return a function that buffers a pair of arguments for the command, one that flushes it, and the buffer.
local function make_command_buffer(...)
  local arguments, fixed_count = {...}, select('#', ...)
  local size = fixed_count
  local function flush_command()
    if size > fixed_count then call(unpack(arguments, 1, size)) end
    size = fixed_count
  end
  return function(first, second)
    arguments[size + 1], arguments[size + 2], size = first, second, size + 2
    if size > MAX_ARGUMENTS then flush_command() end
  end, flush_command, arguments
end

-- Compare bytewise, since Lua's own comparison follows the locale.
local function is_earlier(arrival, other_arrival)
  for i = 1, arrival_bytes do
    local a, b = string.byte(arrival, i), string.byte(other_arrival, i)
    if a ~= b then return a < b end
  end
  return false
end

local function is_backfill(arrival)
  return string.byte(arrival, 17) >= 128
end

-- The same as `merge_arrivals` in write_batch.py.
local function merge_arrivals(stored, arrival)
  local first, last = sub(stored, 1, arrival_bytes), sub(stored, -arrival_bytes)
  if is_earlier(arrival, first) then first = arrival end
  if is_backfill(last) ~= is_backfill(arrival) then
    if is_backfill(last) then last = arrival end
  elseif is_earlier(last, arrival) then
    last = arrival
  end
  return first == last and first or first .. last
end

local resource_keys = get_hash_fields(RESOURCE_KEYS, resources)
local prediction_times = get_hash_fields(PREDICTION_TIMES, keys)
local set_resource_key, flush_resource_keys = make_command_buffer('HSET', RESOURCE_KEYS)
local set_revision, flush_revisions = make_command_buffer('HSET', REVISIONS)
local set_timer, flush_timers = make_command_buffer('ZADD', TIMERS, 'LT')
local set_fact, flush_facts, fact_arguments = make_command_buffer('HSET', '')
local fact_index, byte_index, NONE = 0, 1, {}

for key_index, key in ipairs(keys) do
  local facts_hash, is_modified = FACTS .. key, false
  local affected_time, linked_keys = affected_times[key_index], links[key]
  fact_arguments[2] = facts_hash
  for _ = 1, fact_counts[key_index] do
    fact_index = fact_index + 1
    local resource, next_byte_index = resources[fact_index], byte_index + fact_lengths[fact_index]
    local fact = sub(serialized_facts, byte_index, next_byte_index - 1)
    local arrival = sub(arrivals, (fact_index - 1) * arrival_bytes + 1, fact_index * arrival_bytes)
    byte_index = next_byte_index
    if not resource_keys[resource] then -- No version of the resource is stored yet.
      is_modified, resource_keys[resource] = true, key
      set_fact(fact, arrival)
      set_resource_key(resource, key)
    else
      flush_facts()
      local stored_arrivals = call('HGET', facts_hash, fact)
      if stored_arrivals then arrival = merge_arrivals(stored_arrivals, arrival) end
      if arrival ~= stored_arrivals then
        set_fact(fact, arrival)
        is_modified, affected_time, linked_keys = true, math.min(affected_time, if_open), linked_keys or {}
        linked_keys[#linked_keys + 1] = resource_keys[resource]
      end
    end
  end
  flush_facts()

  if is_modified then
    local is_urgent = false
    for _, linked_key in ipairs(linked_keys or NONE) do
      if linked_key ~= key then
        is_urgent = true
        call('SADD', LINKS .. key, linked_key)
        call('SADD', LINKS .. linked_key, key)
        set_revision(linked_key, revision)
      end
    end
    if shared_keys[key] then
      for _, linked_key in ipairs(call('SMEMBERS', LINKS .. key)) do
        set_revision(linked_key, revision)
        set_timer(timers[key_index], linked_key)
      end
    else
      local prediction_time = prediction_times[key]
      is_urgent = is_urgent
        or (prediction_time and affected_time <= tonumber(prediction_time))
        or (not prediction_time and affected_time < math.huge)
      set_revision(key, revision)
      set_timer(is_urgent and timers[key_index] or retention_due_at, key)
    end
  end
end
flush_resource_keys()
flush_revisions()
flush_timers()

-- Write the offset last, since Redis does not roll back a script that fails.
if tonumber(call('HGET', STATE, 'format') or 0) < tonumber(format) then call('HSET', STATE, 'format', format) end
if partition ~= '' then call('HSET', STATE, partition, end_offset) end
return 1

-- Prepended to every script. ARGV[1] is the prefix of all Redis keys; `read_argument` returns the rest in order.
local call, prefix, cursor = redis.call, ARGV[1], 1
local FACTS = prefix .. 'facts:'            -- hash for each key: serialized fact to its arrivals
local LINKS = prefix .. 'links:'            -- set for each key: its linked keys
local STATE = prefix .. 'state'             -- hash: format, rebuilding, revision, and each partition's offset
local RESOURCE_KEYS = prefix .. 'homes'     -- hash: resource to the first key that it was stored under
local REVISIONS = prefix .. 'stamps'        -- hash: key to the revision of its last change
local PREDICTION_TIMES = prefix .. 'watches' -- hash: key to the time of its latest open prediction point
local TIMERS = prefix .. 'marks'            -- sorted set: keys by the time of their next evaluation
local LEASES = prefix .. 'leases'           -- sorted set: claimed keys by the expiry of their lease
local CHECKPOINTS = prefix .. 'bookmarks'   -- hash: checkpoint name to value

local function read_argument()
  cursor = cursor + 1
  return ARGV[cursor]
end

local function read_clock_microseconds()
  local time = call('TIME')
  return time[1] * 1e6 + time[2]
end

-- Store and return a revision above the last one and `min_revision`, and no lower than the server's clock.
local function allocate_revision(min_revision)
  local last_revision = math.max(tonumber(call('HGET', STATE, 'revision') or 0), min_revision or 0)
  local revision = string.format('%.0f', math.max(last_revision + 1, read_clock_microseconds()))
  call('HSET', STATE, 'revision', revision)
  return revision
end

local function get_offset(partition)
  return tonumber(call('HGET', STATE, partition) or 0)
end

local function is_rebuilding()
  return call('HEXISTS', STATE, 'rebuilding') == 1
end

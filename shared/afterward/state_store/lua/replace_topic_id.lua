-- Compare and set the topic id checkpoint, and delete the offsets of the old topic. Returns 1 on success.
local checkpoint_name, old_id, new_id = read_argument(), read_argument(), read_argument()
if (call('HGET', CHECKPOINTS, checkpoint_name) or '') ~= old_id then return 0 end
if old_id ~= '' then
  for _, field in ipairs(call('HKEYS', STATE)) do
    if tonumber(field) then call('HDEL', STATE, field) end
  end
end
call('HSET', CHECKPOINTS, checkpoint_name, new_id)
return 1

-- Returns the position, making one if there is none.
local position = found and raw or store()
local replies = {}
for i = 1, #KEYS do
  replies[i] = position
end
replies[#KEYS + 1] = micros
return replies

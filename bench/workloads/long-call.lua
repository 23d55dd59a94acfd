-- Main code makes long calls into a library, so a safe point is waiting nearly all the time.

local json = require "dkjson"

-- The calls go on for well over a second: only after that long is a waiting task sure to run.
local RECORDS, ROUNDS = 20000, 10

return require "support.interrupting"(function()
  local document = {}
  for id = 1, RECORDS do
    document[id] = { id = id, name = "user " .. id, score = id / 8, tags = { "a", "b" } }
  end
  return function()
    for _ = 1, ROUNDS do
      local copy = json.decode(json.encode(document))
      assert(#copy == RECORDS and copy[RECORDS].name == document[RECORDS].name, "wrong result")
    end
  end
end)

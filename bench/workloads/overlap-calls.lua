-- A task sleeps while main code makes short calls into a library.

local json = require "dkjson"
local meter = require "support.meter"

local ROW = { 1, "two", 3.5, true, { "five", 6 } }

return require "support.overlapping"(function(ms)
  local deadline = meter.now() + ms
  while meter.now() < deadline do
    assert(json.encode(ROW) == '[1,"two",3.5,true,["five",6]]', "wrong result")
  end
end)

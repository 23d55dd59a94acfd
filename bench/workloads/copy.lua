-- A large table goes to a worker and back. The peer sends it through the same worker as JSON.

local meter = require "support.meter"
local working = require "support.working"

local ENTRIES, TRIPS = 100000, 20

local workload = { unit = "µs a round trip" }

local function measure(round_trip)
  local pool <close> = working.pool(1)
  local list = {}
  for index = 1, ENTRIES do
    list[index] = index % 3 == 0 and index or index % 3 == 1 and index / 8 or "item " .. index
  end
  return meter.elapsed_ns(TRIPS, function()
    for _ = 1, TRIPS do
      local copy = round_trip(pool, list)
      assert(#copy == ENTRIES and copy[ENTRIES] == list[ENTRIES], "wrong copy")
    end
  end) / 1000
end

function workload.evloop()
  local await = require("evloop").await
  local function echo(list)
    return list
  end
  return measure(function(pool, list)
    return await(pool:work(echo, list))
  end)
end

function workload.cjson()
  local await, cjson = require("evloop").await, require "cjson"
  local function echo(text)
    return cjson.encode(cjson.decode(text))
  end
  return measure(function(pool, list)
    return cjson.decode(await(pool:work(echo, cjson.encode(list))))
  end)
end

return workload

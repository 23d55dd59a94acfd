-- A script for wrk, which sends as many requests in each write as its argument says.
-- luacheck: globals init request, read globals wrk

local batch

function init(args)
  batch = wrk.format():rep(tonumber(args[1]))
end

function request()
  return batch
end

-- The script that wrk runs. Its arguments are the number of requests in each write, and the size
-- of their bodies. It has no `response` hook, which would slow wrk down.
-- luacheck: globals init request done wrk

-- Without a `request` function, wrk sends its one request with no call into Lua.
function init(args)
  local count, size = tonumber(args[1]), tonumber(args[2])
  if size > 0 then
    wrk.method, wrk.body = "POST", ("x"):rep(size)
  end
  if count > 1 then
    local batch = wrk.format():rep(count)
    function request()
      return batch
    end
  end
end

function done(summary)
  local errors = summary.errors
  local failures = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(("totals %.0f %.0f %.0f"):format(summary.requests, summary.bytes, failures))
end

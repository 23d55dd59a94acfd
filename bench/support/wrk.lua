-- Loads a server with wrk for one second.

local quote = require("support.shell").quote

local SCRIPT = package.searchpath("support.wrk_script", package.path)

local wrk = { CONNECTIONS = 64 }

---Starts wrk, and returns a function that waits for it and gives the numbers of responses and of
---bytes that it has read. `load` may have `connections`, `headers` (a list of lines), `pipeline`
---(requests in each write) and `upload` (bytes in each body).
function wrk.start(url, load)
  local words = { "wrk -t1 -d1s", "-c" .. (load.connections or wrk.CONNECTIONS) }
  for _, header in ipairs(load.headers or {}) do
    words[#words + 1] = "-H " .. quote(header)
  end
  words[#words + 1] = ("-s %s %s"):format(quote(SCRIPT), quote(url))
  words[#words + 1] = ("-- %d %d"):format(load.pipeline or 1, load.upload or 0)
  local child = assert(io.popen(table.concat(words, " ")))
  return function()
    local report = child:read "a"
    local responses, bytes, failures = report:match "totals (%d+) (%d+) (%d+)"
    assert(child:close() and failures == "0" and responses ~= "0", report)
    return tonumber(responses), tonumber(bytes)
  end
end

return wrk

-- Sends a body that is a stream or a function, for a reply or a request.

local core = require "evloop.core"

core.internal_code()

local await = core.await

local bodies = {}

---A stream of a known length needs no framing, so it goes straight to the connection.
---@param body evloop.Stream
---@param stream evloop.Stream
---@param length integer
function bodies.copy_exactly(body, stream, length)
  local count = await(body:pipe_to(stream, length))
  if count < length then
    local problem = "the body ended after %d bytes, but its content-length is %d"
    error(core.error("eof", problem:format(count, length)))
  end
end

---Writes all of a body to a stream from `open_output`, and leaves that open.
---@param body evloop.Stream|function
---@param out evloop.Stream
function bodies.produce(body, out)
  if type(body) ~= "function" then
    await(body:pipe_to(out))
  elseif type((await((body(out))))) == "string" then
    error("the body's function has returned a string, which is not sent: write it to the stream", 0)
  end
end

return bodies

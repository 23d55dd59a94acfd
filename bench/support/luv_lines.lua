-- The least that lets a coroutine read a luv stream line by line. The read callback resumes it
-- directly, and what it writes is gathered into one system call until it runs out of input.

local find, sub, byte, concat = string.find, string.sub, string.byte, table.concat
local yield = coroutine.yield

local CARRIAGE_RETURN = 13

---Calls `body(read_line, write)` in a coroutine, and closes the stream afterwards.
return function(stream, body)
  local buffer, position = "", 1
  local output, count = {}, 0

  local function write(bytes)
    count = count + 1
    output[count] = bytes
  end

  local function flush()
    local bytes = count == 1 and output[1] or concat(output, "", 1, count)
    count = 0
    local sent = stream:try_write(bytes) or 0
    if sent < #bytes then
      stream:write(sub(bytes, sent + 1))
    end
  end

  local function read_line()
    local newline = find(buffer, "\n", position, true)
    while not newline do
      if count > 0 then
        flush()
      end
      local chunk = yield()
      if not chunk then
        return nil
      end
      buffer, position = position > #buffer and chunk or sub(buffer, position) .. chunk, 1
      newline = find(buffer, "\n", 1, true)
    end
    local first = position
    position = newline + 1
    return sub(buffer, first, newline - (byte(buffer, newline - 1) == CARRIAGE_RETURN and 2 or 1))
  end

  local resume = coroutine.wrap(function()
    body(read_line, write)
    stream:close()
  end)
  resume()
  stream:read_start(function(_, chunk)
    resume(chunk)
  end)
end

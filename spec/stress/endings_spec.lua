-- However a writer ends, its reader has every byte, or the writer is told and, wherever the
-- transport can say so, the reader too.
local ev = require "evloop"
local fs = require "evloop.fs"
local generator = require "spec.support.generator"
local net = require "evloop.net"
local process = require "evloop.process"
local secure = require "spec.support.secure"
local sockets = require "spec.support.sockets"
local tls = require "evloop.tls"
local writer = require "spec.support.ending_writer"

local await, sleep = ev.await, ev.sleep

local TRANSPORTS = { "tcp", "unix", "tls", "pipe", "file", "stdout", "stderr" }
local ENDINGS = { "close", "abort", "cancellation", "error", "end of script", "os.exit" }
local READERS = { "fast", "slow", "paused", "gone" }
local CALLERS = { "main code", "task", "job" }

-- More than the system buffers.
local LARGE = 8 << 20
local PAYLOAD = writer.payload(LARGE)

local function source_of(case)
  local fields = {}
  for name, value in pairs(case) do
    fields[#fields + 1] = ("%s = %q"):format(name, value)
  end
  table.sort(fields)
  return ('require("spec.support.ending_writer").main { %s }'):format(table.concat(fields, ", "))
end

--- Returns the bytes, and whether their end was clean.
local function read(stream, how)
  local pieces = {}
  local clean = pcall(function()
    for piece in ev.each(stream, "read") do
      pieces[#pieces + 1] = piece
      if how == "gone" then
        error "gone"
      elseif how == "paused" and #pieces == 1 then
        await(sleep(200))
      elseif how == "slow" and #pieces < 100 then
        await(sleep(2))
      end
    end
  end)
  stream:abort()
  return table.concat(pieces), clean
end

--- Prepares the case's transport. Returns a function that gives the reader's stream.
local function prepare(case)
  local transport = case.transport
  if transport == "stdout" or transport == "stderr" then
    return function(child)
      return child[transport]
    end
  elseif transport == "file" or transport == "pipe" then
    case.path = secure.dir / table.concat({ transport, case.ending, case.mode }, " ")
    if transport == "pipe" then
      assert.equal(0, await(process.run { "mkfifo", case.path }).code)
    end
    return function(child)
      if transport == "file" then
        await(child:wait())
      end
      return await(fs.open(case.path))
    end
  end
  case.path = transport == "unix" and sockets.free_path() or nil
  local listener = sockets.own(net.listen { path = case.path })
  case.port = select(2, listener:address())
  case.ca_file = transport == "tls" and secure.dir / "ca.pem" or nil
  return function()
    local stream = await(listener:accept())
    if transport == "tls" then
      -- If the writer has gone by now, the stream is closed and its reads fail.
      pcall(await, tls.wrap(stream, secure.server()))
    end
    return stream
  end
end

local function check(case)
  local open = prepare(case)
  local source = source_of(case)
  local child <close> =
    process.spawn { os.getenv "EVLOOP_LUA", "-e", source, stdout = "pipe", stderr = "pipe" }
  local bytes, clean = read(open(child), case.reader)
  local complaint = case.transport ~= "stderr" and await(child.stderr:read_all()) or ""
  local status = await(child:wait()).code
  local story = ("%s\nread %d bytes; status %s; %s"):format(source, #bytes, status, complaint)
  local told = status ~= 0 or complaint ~= ""
  assert(status == 0 or status == 1 or status == writer.TOLD, story)
  assert(bytes == PAYLOAD:sub(1, #bytes), "wrong bytes: " .. story)
  local is_socket = case.port or case.transport == "unix"
  local left_behind = is_socket and case.ending == "os.exit" and case.caller == "job"
  if case.ending ~= "abort" and case.reader ~= "gone" and not left_behind then
    assert(#bytes == case.size and clean and not told, "not delivered: " .. story)
  elseif #bytes ~= case.size then
    -- Only a caller that awaits the outcome can learn that stderr itself has gone.
    local can_be_told = case.transport ~= "stderr" or case.ending == "close"
    assert(told or not can_be_told, "the writer was not told: " .. story)
    assert(not (clean and case.port), "the reader was not told: " .. story)
  end
end

describe("every way of ending #unix", function()
  secure.each_mode(function(mode)
    local random = generator(#mode)

    it("resets a socket that os.exit leaves unfinished on another thread", function()
      check {
        transport = "tcp",
        ending = "os.exit",
        mode = mode,
        reader = "paused",
        caller = "job",
        size = LARGE,
        piece = LARGE,
      }
    end)

    it("is not killed by SIGPIPE for saying that stderr has gone", function()
      check {
        transport = "stderr",
        ending = "end of script",
        mode = mode,
        reader = "gone",
        caller = "task",
        size = LARGE,
        piece = LARGE,
      }
    end)

    for _, transport in ipairs(TRANSPORTS) do
      it("delivers all, or says that it has not: " .. transport, function()
        local checks, first_reader, first_caller = {}, random(#READERS), random(#CALLERS)
        for index, ending in ipairs(ENDINGS) do
          local reader = READERS[(first_reader + index) % #READERS + 1]
          local case = {
            transport = transport,
            ending = ending,
            mode = mode,
            reader = transport == "file" and "fast" or reader,
            caller = CALLERS[(first_caller + index) % #CALLERS + 1],
            size = reader == "gone" and LARGE or random(LARGE >> 3 * random(0, 1)),
            piece = random(1000, 1 << 18),
            awaits = random(3) == 1,
          }
          checks[index] = ev.spawn(check, case)
        end
        for _, outcome in ipairs(await(ev.await_all_settled(checks))) do
          assert.is_nil(outcome.value)
        end
      end)
    end
  end)
end)

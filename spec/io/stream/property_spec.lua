-- However a stream's bytes are cut up and its reads timed out, each way of reading gives what a
-- model gives on the whole string.
local ev = require "evloop"
local generator = require "spec.support.generator"
local sockets = require "spec.support.sockets"

local await, sleep = ev.await, ev.sleep

local ROUNDS = 40
local ALPHABET = { "a", "b", "ab", "\r", "\n", "\r\n", "\0", "\255" }

local function random_text(random, pieces, long_runs)
  local text = {}
  for index = 1, pieces do
    local long = long_runs and random(1, 20) == 1
    text[index] = long and string.char(random(14, 255)):rep(random(1, 90000))
      or ALPHABET[random(1, #ALPHABET)]
  end
  return table.concat(text)
end

-- Each gives a result and the bytes that are left, or an error's code.
local model = {}

function model.read_exactly(rest, count)
  if count > #rest then
    return rest ~= "" and { "eof" } or nil, rest
  end
  return rest:sub(1, count), rest:sub(count + 1)
end

function model.read_line(rest, limit)
  local newline = rest:find("\n", 1, true)
  local line = rest:sub(1, newline and newline - 1)
  if newline and line:sub(-1) == "\r" then
    line = line:sub(1, -2)
  end
  if #line > limit then
    return { "limit" }, rest
  end
  return rest ~= "" and line or nil, newline and rest:sub(newline + 1) or ""
end

model.lines = model.read_line

function model.read_until(rest, separator, limit)
  local first, last = rest:find(separator, 1, true)
  if (first and first - 1 or #rest - #separator + 1) > limit then
    return { "limit" }, rest
  elseif not first then
    return rest ~= "" and { "eof" } or nil, rest
  end
  return rest:sub(1, first - 1), rest:sub(last + 1)
end

local function random_request(random)
  local limit = random(1, 3) == 1 and random(0, 6) or 1 << 24
  return ({
    { "read", random(1, 9) },
    { "read_exactly", random(1, 8) == 1 and random(0, 100000) or random(0, 9) },
    { "read_line", limit },
    { "lines", limit },
    { "read_until", random_text(random, random(1, 2)), limit },
  })[random(1, 5)]
end

local function begin(stream, way, ...)
  return way == "lines" and ev.spawn(stream:lines(...)) or stream[way](stream, ...)
end

-- After a time-out it awaits the same read again, or makes a new one.
local function perform(stream, request, random)
  local reading = begin(stream, table.unpack(request))
  while true do
    local timed = request[1] ~= "lines" and random(1, 3) > 1
    local ok, result = pcall(await, timed and ev.timeout(reading, random(0, 5) / 10) or reading)
    if ok or result.code ~= "timeout" then
      return not ok and { result.code } or result
    elseif random(1, 2) == 1 then
      reading = begin(stream, table.unpack(request))
    end
  end
end

local function send_in_pieces(peer, text, random)
  local position = 1
  while position <= #text do
    local size = random(1, random(1, 4) == 1 and #text // 8 + 1 or 4)
    await(peer:write(text:sub(position, position + size - 1)))
    await(sleep(random(1, 4) == 1 and 0.3 or 0))
    position = position + size
  end
  await(peer:shutdown())
end

-- Each task draws from its own generator, so that timing does not change the case.
local function check(seed)
  local random, timing = generator(seed), generator(-seed)
  local rest = random_text(random, random(0, 120), seed % 4 == 0)
  local stream, peer = sockets.pair()
  local sending = ev.spawn(send_in_pieces, peer, rest, generator(seed << 20))
  for step = 1, 40 do
    if rest == "" then
      break
    end
    local request = random_request(random)
    local actual = perform(stream, request, timing)
    local expected
    if request[1] == "read" then
      local size = math.max(1, math.min(#actual, request[2]))
      expected, rest = model.read_exactly(rest, size)
    else
      expected, rest = model[request[1]](rest, table.unpack(request, 2))
    end
    assert.same(expected, actual, ("seed %d, step %d, %s"):format(seed, step, request[1]))
  end
  assert.same(rest, perform(stream, { "read_all" }, timing), "seed " .. seed)
  assert.is_nil(perform(stream, { "read_line" }, timing))
  await(sending)
end

describe("random bytes, cut at random and read with random time-outs,", function()
  sockets.each_mode(function()
    it("read as the whole string does, in a task", function()
      for seed = 1, ROUNDS do
        await(ev.spawn(check, seed))
      end
    end)

    it("read as the whole string does, in main code", function()
      for seed = ROUNDS + 1, 2 * ROUNDS do
        check(seed)
      end
    end)
  end)
end)

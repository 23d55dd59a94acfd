-- Sources and destinations for specs of pipe_to, and a check of it against a model.
local assert = require "luassert"
local ev = require "evloop"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local sockets = require "spec.support.sockets"

local await, failure_of, own, pair = ev.await, helpers.failure_of, sockets.own, sockets.pair

-- No part of it is like another, so a byte that is lost, doubled or out of place shows.
local function numbered(size)
  local parts, filler = {}, ("-"):rep(242)
  for index = 1, size // 250 + 1 do
    parts[index] = ("%08d"):format(index) .. filler
  end
  return table.concat(parts):sub(1, size)
end

local TEXT = numbered(12 << 20)

local paths = {}

local function new_path()
  paths[#paths + 1] = os.tmpname()
  return paths[#paths]
end

local function file_holding(text)
  local path = new_path()
  assert(assert(io.open(path, "wb")):write(text)):close()
  return own(await(fs.open(path)))
end

-- Each gives a stream to write to, and a function that ends it and returns all that it was sent.
local function connection_sink(near, far)
  local all = ev.spawn(await, far:read_all())
  return near, function()
    near:shutdown()
    return await(all)
  end
end

local function file_sink()
  local path = new_path()
  local file = own(await(fs.open(path, "w")))
  return file, function()
    await(file:close())
    return await(fs.read_file(path))
  end
end

local function connection_source(text, near, far)
  far:write(text)
  far:shutdown()
  return near
end

local function connections(connect)
  return {
    source = function(text)
      return connection_source(text, connect())
    end,
    sink = function()
      return connection_sink(connect())
    end,
  }
end

local TCP, FILE = connections(pair), { source = file_holding, sink = file_sink }

-- Pipes, reads, writes and cancellations in a random order, against a model of both streams.
local function check_random_use(from, to)
  local text = TEXT:sub(1, math.random(300000, 900000))
  local source, destination, finish = from.source(text), to.sink()
  local position, expected = 0, {}
  local function take(count)
    position = position + count
    return text:sub(position - count + 1, position)
  end
  for step = 1, 8 do
    local size = math.min(math.random(0, 1 << math.random(0, 18)), (#text - position) // 3)
    local action = math.random(4)
    if action == 1 then
      expected[#expected + 1] = ("<%d>"):format(step):rep(size // 8)
      destination:write(expected[#expected])
    elseif action == 2 then
      local before, piping = source:read_exactly(size // 2), source:pipe_to(destination, size)
      local after = source:read_exactly(3)
      assert.is_true(await(before) == take(size // 2))
      assert.equal(size, await(piping))
      expected[#expected + 1] = take(size)
      assert.equal(take(3), await(after))
    elseif action == 3 then
      local lost = ev.await_all { source:read_exactly(size), ev.promise() }
      assert.equal("timeout", failure_of(ev.timeout(lost, 1)).code)
    else
      local piping = source:pipe_to(destination, size)
      for _ = 1, math.random(0, 2) do
        await(ev.sleep(0))
      end
      piping:cancel()
      local ok, result = pcall(await, piping)
      expected[#expected + 1] = take(ok and result or result.count)
    end
  end
  assert.equal(#text - position, await(source:pipe_to(destination)))
  expected[#expected + 1] = take(#text - position)
  assert.is_nil(await(source:read()))
  assert.is_true(finish() == table.concat(expected))
end

local function check_every_pair(kinds, newest)
  math.randomseed(14)
  for _, from in ipairs(kinds) do
    for _, to in ipairs(kinds) do
      if not newest or from == newest or to == newest then
        check_random_use(from, to)
      end
    end
  end
end

local function remove_files()
  while paths[1] do
    os.remove(table.remove(paths))
  end
end

return {
  TEXT = TEXT,
  TCP = TCP,
  FILE = FILE,
  connections = connections,
  connection_source = connection_source,
  connection_sink = connection_sink,
  check_every_pair = check_every_pair,
  new_path = new_path,
  remove_files = remove_files,
}

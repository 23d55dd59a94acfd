-- Sizes, positions and times that do not fit in 32 bits. The files are sparse.
local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"

local await = ev.await

local GIB = 1 << 30

--- Makes a file of zeros that ends in "the end", and gives its path.
local function sparse_file(dir, size)
  dir:shell(("truncate -s %d large && printf 'the end' >>large"):format(size - 7))
  return dir / "large"
end

for _, size in ipairs { 3 * GIB, 4 * GIB + 10 } do
  describe(("a file of %d bytes #unix"):format(size), function()
    it("has that size, and can be listed and removed", function()
      local dir <close> = folder()
      local path = sparse_file(dir, size)
      local file <close> = await(fs.open(path))
      assert.equal(size, await(fs.stat(path)).size)
      assert.equal(size, await(file:stat()).size)
      assert.same({ "large" }, await(fs.list(dir.path)))
      await(fs.remove(path))
      assert.equal("", dir:shell "ls")
    end)

    it("is read and written at its end", function()
      local dir <close> = folder()
      local path = sparse_file(dir, size)
      local file <close> = await(fs.open(path, "r+"))
      assert.equal(size - 7, await(file:seek("end", -7)))
      assert.equal("the", await(file:read_exactly(3)))
      assert.equal(size - 4, await(file:seek()))
      await(file:write " very end")
      await(file:flush())
      await(fs.write_file(path, "!", { append = true }))
      assert.equal(size - 7, await(file:seek("set", size - 7)))
      assert.equal("the very end!", await(file:read_all()))
    end)

    it("is too large to read at once", function()
      local dir <close> = folder()
      local err = helpers.failure_of(fs.read_file(sparse_file(dir, size)))
      assert.equal("limit", err.code)
    end)

    it("is piped to a socket from past 2 GiB", function()
      local dir <close> = folder()
      local file <close> = await(fs.open(sparse_file(dir, size)))
      local listener <close> = net.listen()
      local client <close> = await(net.connect(listener:address()))
      local server <close> = await(listener:accept())
      local count = 1 << 20
      await(file:seek("end", -count))
      local received = server:read_exactly(count)
      assert.equal(count, await(file:pipe_to(client)))
      assert.is_true(await(received) == ("\0"):rep(count - 7) .. "the end")
    end)

    it("goes to a child as one of Lua's own files, from where Lua has read to", function()
      local dir <close> = folder()
      local file <close> = assert(io.open(sparse_file(dir, size)))
      assert.equal(size - 7, file:seek("end", -7))
      assert.equal("the ", file:read(4))
      assert.equal("end", await(process.run { "cat", stdin = file }).stdout)
    end)
  end)
end

-- These move every byte, which takes seconds.
describe("all of a file of 3 GiB #unix #narrow_words", function()
  it("is copied", function()
    local dir <close> = folder()
    await(fs.copy(sparse_file(dir, 3 * GIB), dir / "copy"))
    assert.equal(3 * GIB .. "\nthe end", dir:shell "wc -c <copy && tail -c 7 copy")
  end)

  it("is piped, and counted", function()
    local dir <close> = folder()
    local file <close> = await(fs.open(sparse_file(dir, 3 * GIB)))
    local sink <close> = await(fs.open("/dev/null", "w"))
    assert.equal(3 * GIB, await(file:pipe_to(sink)))
    await(sink:flush())
    assert.equal(3 * GIB, sink:bytes_written())
  end)
end)

describe("a file from after 2038 #unix", function()
  it("has its time", function()
    local dir <close> = folder()
    dir:shell "TZ=UTC touch -t 204001010000 late"
    assert.equal(2208988800, await(fs.stat(dir / "late")).modified)
  end)
end)

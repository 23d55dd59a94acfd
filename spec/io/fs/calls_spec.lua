local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

local await = ev.await

local function refusal(promise)
  local ok, err = pcall(await, promise)
  assert.is_false(ok)
  return err.code, err.path
end

local function mode_of(path)
  return ("%o"):format(await(fs.stat(path)).mode)
end

local function octal(digits)
  return tonumber(digits, 8)
end

helpers.each_mode(function()
  describe("fs.copy", function()
    it("copies what the calls before it wrote, over a longer file", function()
      local dir <close> = folder()
      local content = ("0123456"):rep(50000)
      fs.write_file(dir / "from", content)
      fs.copy(dir / "from", dir:put("to", content .. "more"))
      await(fs.write_file(dir / "to", "!", { append = true }))
      assert.is_true(content .. "!" == dir:get "to")
    end)

    it("names the path at fault, and does not empty a file onto itself", function()
      local dir <close> = folder()
      local file = dir:put("file", "kept")
      assert.same({ "ENOENT", dir / "none" }, { refusal(fs.copy(dir / "none", file)) })
      assert.same({ "ENOENT", dir / "no/to" }, { refusal(fs.copy(file, dir / "no/to")) })
      assert.same({ "EISDIR", dir.path }, { refusal(fs.copy(dir.path, file)) })
      assert.equal("EINVAL", (refusal(fs.copy(file, dir / "./file"))))
      assert.equal("kept", dir:get "file")
    end)

    it("leaves the old file, or none, when it fails half way #unix", function()
      local dir <close> = folder()
      dir:put("from", ("x"):rep(1e6))
      dir:put("old", "good")
      dir:put(
        "script",
        [[local ev, fs = require "evloop", require "evloop.fs"
          for _, to in ipairs { "old", "new" } do
            print(select(2, pcall(ev.await, fs.copy("from", to))).code)
          end]]
      )
      local output = dir:shell [[trap '' XFSZ && ulimit -f 64 && "$EVLOOP_LUA" script]]
      assert.equal("EFBIG\nEFBIG\n", output)
      -- Where attributes cannot be copied, an existing file is written in place.
      assert.equal(not helpers.portable, dir:get "old" == "good")
      assert.same({ "from", "old", "script" }, await(fs.list(dir.path)))
    end)

    it("keeps the links to the file that it copies over #unix", function()
      local dir <close> = folder()
      dir:shell "echo longer >a && echo longer >b && ln a hard && ln -s b soft"
      await(fs.copy(dir:put("from", "new"), dir / "hard"))
      await(fs.copy(dir / "from", dir / "soft"))
      assert.same({ "new", "new" }, { dir:get "a", dir:get "b" })
    end)
  end)

  describe("permissions #unix", function()
    it("are exactly those given, for a new file or an old one", function()
      local dir <close> = folder()
      for _, digits in ipairs { "666", "600" } do
        local permissions = octal(digits)
        await(fs.write_file(dir / "a", "x", { permissions = permissions }))
        await(fs.write_file(dir / "b", "x", { permissions = permissions, append = true }))
        local file = await(fs.open(dir / "c", "w", { permissions = permissions }))
        file:write(digits == "666" and "long" or "x")
        await(file:close())
        await(fs.copy(dir / "a", dir / "d"))
        for name in ("abcd"):gmatch "." do
          assert.equal(digits, mode_of(dir / name))
        end
      end
      assert.same({ "x", "xx", "x" }, { dir:get "a", dir:get "b", dir:get "c" })
      fs.write_file(dir / "new", "")
      await(fs.chmod(dir / "new", octal "751"))
      assert.equal("751", mode_of(dir / "new"))
    end)
  end)

  describe("links and paths", function()
    it("are made, read and resolved #unix", function()
      local dir <close> = folder()
      local file = dir:put("file", "")
      await(fs.symlink("./file", dir / "link"))
      assert.equal("./file", await(fs.readlink(dir / "link")))
      assert.equal(dir:shell("pwd -P"):sub(1, -2) .. "/file", await(fs.realpath(dir / "link")))
      assert.same({ "EEXIST", file }, { refusal(fs.symlink("link", file)) })
      assert.equal("EINVAL", (refusal(fs.readlink(file))))
    end)

    it("come from temp_dir, each new and empty", function()
      local one, other = await(fs.temp_dir()), await(fs.temp_dir())
      assert.not_equal(await(fs.realpath(one)), await(fs.realpath(other)))
      assert.equal(helpers.windows and "777" or "700", mode_of(one))
      await(fs.remove(one))
      await(fs.remove(other))
    end)
  end)

  describe("a file's position", function()
    it("is that of Lua's own files, through any mix of calls", function()
      local dir <close> = folder()
      math.randomseed(14)
      for _, mode in ipairs { "r", "r+", "w+", "a+" } do
        local content = ("0123456789abcdefg"):rep(3000)
        local model <close> = assert(io.open(dir:put("model", content), mode .. "b"))
        local file <close> = await(fs.open(dir:put("file", content), mode))
        model:seek "set"
        ev.run(function()
          local seeks = {}
          for step = 1, 150 do
            local roll = math.random(mode == "r" and 2 or 4)
            model:seek "cur"
            if roll == 1 then
              assert.equal(model:read(1), await(file:read(1)))
            elseif roll == 2 then
              local whence, offset = ({ "set", "cur", "end" })[math.random(3)], math.random(0, 9)
              seeks[#seeks + 1] = { model:seek(whence, offset), file:seek(whence, offset) }
            else
              model:write(step)
              file:write(step)
            end
          end
          for _, seek in ipairs(seeks) do
            assert.equal(seek[1], await(seek[2]))
          end
        end)
        model:flush()
        await(mode == "r" and file:seek() or file:sync())
        assert.is_true(dir:get "model" == dir:get "file")
      end
    end)

    it("stays after a seek that fails, and leaves an abandoned read behind", function()
      local dir <close> = folder()
      local file <close> = await(fs.open(dir:put("file", "one\ntwo\n")))
      local read = file:read(1)
      read:state()
      read:cancel()
      assert.equal(4, await(file:seek("set", 4)))
      assert.equal("EINVAL", (refusal(file:seek("set", -1))))
      assert.equal("two\n", await(file:read_all()))
      await(file:close())
      assert.equal("closed", (refusal(file:seek())))
      assert.equal("closed", (refusal(file:sync())))
    end)

    it("is where a pipe_to begins, and then where that has ended", function()
      local dir <close> = folder()
      local content = ("0123456"):rep(50000)
      local file <close> = await(fs.open(dir:put("file", content)))
      local client, server = require("spec.support.sockets").pair()
      await(file:read(1))
      file:seek("set", 1000)
      local sent = file:pipe_to(client, 300000)
      assert.is_true(content:sub(1001, 301000) == await(server:read_exactly(300000)))
      assert.equal(300000, await(sent))
      assert.equal(301000, await(file:seek()))
    end)

    it("does not exist for a FIFO #unix", function()
      local dir <close> = folder()
      dir:shell "mkfifo pipe"
      local fifo <close> = await(fs.open(dir / "pipe"))
      assert.equal("ESPIPE", (refusal(fifo:seek())))
      assert.equal("EINVAL", (refusal(fifo:sync())))
    end)
  end)
end)

describe("the thread pool #threads #unix", function()
  it("does not leave a call whose turn has come behind a long one", function()
    assert.equal("ran\n", programs.host_output("pool_release", ""))
  end)
end)

describe("the options of file calls", function()
  it("are checked", function()
    for text, call in pairs {
      ["unknown option 'force'"] = { fs.remove, "none", { force = true } },
      ["unknown option 'follow'"] = { fs.walk, "none", { follow = true } },
      ["a mode that writes"] = { fs.open, "none", "r", { permissions = 0 } },
      ["from 0 to 4095"] = { fs.chmod, "none", -1 },
    } do
      assert.matches(text, select(2, pcall(table.unpack(call))), 1, true)
    end
  end)
end)

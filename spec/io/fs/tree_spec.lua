local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"

local await = ev.await

local function refusal(promise)
  local ok, err = pcall(await, promise)
  assert.is_false(ok)
  return err.code, err.path
end

local RECURSIVE = { recursive = true }

local function walked(root, options)
  local found = {}
  for path, kind in fs.walk(root, options) do
    found[#found + 1] = path:sub(#root + 1) .. " " .. kind
  end
  return found
end

local function fill(dir, name, count)
  await(fs.mkdir(dir / name, { parents = true }))
  dir:shell(("cd %s && touch $(seq %d)"):format(name, count))
end

helpers.each_mode(function()
  describe("fs.walk", function()
    it("gives names in byte order, each directory before its entries", function()
      local dir <close> = folder()
      await(fs.mkdir(dir / "a/c", { parents = true }))
      dir:put("a.b", "")
      dir:put("Z", "")
      dir:put("a/d", "")
      local expected = { "/Z file", "/a directory", "/a/c directory", "/a/d file", "/a.b file" }
      assert.same(expected, walked(dir.path))
      assert.same(expected, ev.run(walked, dir.path))
      assert.same({ "c directory", "d file" }, walked(dir / "a/"))
    end)

    it("follows no link, and takes any bytes #linux", function()
      local dir <close> = folder()
      dir:shell "ln -s . here; ln -s x y; ln -s y x; mkfifo p"
      await(fs.mkdir(dir / "\255\n"))
      dir:put("\255\n/\1", "")
      assert.same(
        { "/here link", "/p fifo", "/x link", "/y link", "/\255\n directory", "/\255\n/\1 file" },
        walked(dir.path)
      )
    end)

    it("passes over directories that vanish or become links meanwhile #unix", function()
      local dir <close>, outside = folder(), folder()
      local _ <close> = outside
      fill(dir, "a/big", 2100)
      dir:shell "mkdir -p a/z b c; touch b/old c/old d"
      outside:shell "mkdir z; touch secret z/secret"
      local next_entry, rest = fs.walk(dir.path), {}
      next_entry()
      dir:shell(
        ("rm -r b c; mv a e; ln -s '%s' a; ln -s '%s' c"):format(outside.path, outside.path)
      )
      for path in next_entry do
        rest[#rest + 1] = not path:find "/a/big" and path:sub(#dir.path + 2) or nil
      end
      assert.same({ "a/z", "b", "c", "d" }, rest)
    end)

    it("raises for a root that is no directory, and then ends", function()
      local dir <close> = folder()
      for path, code in pairs { [dir / "none"] = "ENOENT", [dir:put("file", "")] = "ENOTDIR" } do
        local next_entry = fs.walk(path)
        local _, err = pcall(next_entry)
        assert.same({ code, path }, { err.code, err.path })
        assert.is_nil(next_entry())
      end
    end)
  end)

  describe("a recursive remove", function()
    it("takes a tree or a file", function()
      local dir <close> = folder()
      await(fs.mkdir(dir / "tree/a/b", { parents = true }))
      dir:put("tree/a/file", "")
      assert.equal("EINVAL", (refusal(fs.remove(dir / "tree/a/..", RECURSIVE))))
      await(fs.remove(dir / "tree/", RECURSIVE))
      await(fs.remove(dir:put("file", ""), RECURSIVE))
      assert.same({}, await(fs.list(dir.path)))
      assert.same({ "ENOENT", dir / "tree" }, { refusal(fs.remove(dir / "tree", RECURSIVE)) })
    end)

    it("follows no link, even one that appears meanwhile #unix", function()
      local dir <close> = folder()
      local outside <close> = folder()
      outside:put("1", "kept")
      await(fs.symlink(outside.path, dir / "link"))
      await(fs.remove(dir / "link/", RECURSIVE))
      dir:shell "mkdir tree; cd tree; mkdir $(seq 60); touch $(seq -f %g/1 60)"
      await(fs.symlink(outside.path, dir / "tree/link"))
      for n = 1, 60 do
        await(fs.symlink(outside.path, dir / ("link" .. n)))
      end
      local removal = fs.remove(dir / "tree", RECURSIVE)
      for n = 1, 60 do
        os.rename(dir / ("tree/" .. n), dir / ("moved" .. n))
        os.rename(dir / ("link" .. n), dir / ("tree/" .. n))
      end
      local ok, err = pcall(await, removal)
      assert.is_true(ok or err.code == "EBUSY" or err.code == "ENOTEMPTY", tostring(err))
      assert.equal("kept", outside:get "1")
    end)
  end)
end)

describe("a tree", function()
  it("is walked and removed, though its paths are too long for the system #unix", function()
    local dir <close> = folder()
    local name, depth = ("n"):rep(30), 300
    await(fs.mkdir(dir / "tree"))
    for _ = 1, depth do
      await(fs.mkdir(dir / "new/z", { parents = true }))
      assert(os.rename(dir / "tree", dir / ("new/" .. name)))
      assert(os.rename(dir / "new", dir / "tree"))
    end
    assert.equal(2 * depth, #walked(dir / "tree"))
    await(fs.remove(dir / "tree", RECURSIVE))
    assert.same({}, await(fs.list(dir.path)))
  end)

  -- In a user namespace without a mapping, even root is bound by permissions.
  it("has errors that name a directory which may not be read #mounts", function()
    local dir <close> = folder()
    dir:shell "mkdir -p tree/a; touch tree/a/hidden tree/b; chmod 0 tree/a"
    dir:put(
      "script.lua",
      dir:script [[
      local ev, fs = require "evloop", require "evloop.fs"
      local function show(err) print(err.code, err.path:sub(#dir + 2)) end
      for path in fs.walk(dir .. "/tree", { on_error = show }) do print(path:sub(-1)) end
      local next_entry = fs.walk(dir .. "/tree")
      next_entry()
      show(select(2, pcall(next_entry)))
      print(next_entry():sub(-1))
      show(select(2, pcall(ev.await, fs.remove(dir .. "/tree", { recursive = true }))))
    ]]
    )
    local pipe <close> =
      assert(io.popen(("unshare -U '%s' '%s'"):format(os.getenv "EVLOOP_LUA", dir / "script.lua")))
    local output = pipe:read "a"
    dir:shell "chmod 700 tree/a"
    assert.equal("a\nEACCES\ttree/a\nb\nEACCES\ttree/a\nb\nEACCES\ttree/a\n", output)
  end)
end)

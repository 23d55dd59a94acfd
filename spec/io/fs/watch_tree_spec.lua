local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local process = require "evloop.process"
local system = require "spec.support.system"

local await, failure_of = ev.await, helpers.failure_of

local RECURSIVE = { recursive = true }

local function next_change(watcher)
  local change = await(ev.timeout(watcher:receive(), 20000))
  return change and change.event .. " " .. change.name
end

--- Receives until all of these have come, and returns the set of all that did.
local function expect(watcher, ...)
  local seen = {}
  for _, change in ipairs { ... } do
    while not seen[change] do
      seen[assert(next_change(watcher), "the watch is over")] = true
    end
  end
  return seen
end

--- What a program prints, in namespaces of its own if there are flags for `unshare`.
local function output_of(source, flags)
  local dir <close> = folder()
  local script = dir:script([[
    local ev, fs, sys = require "evloop", require "evloop.fs", require "sys"
    local function shell(command)
      assert(os.execute(("cd '%s' && %s"):format(dir, command)))
    end
    local function receive(watcher)
      local change = ev.await(ev.timeout(watcher:receive(), 20000))
      return change.event .. " " .. change.name
    end
    local function expect(watcher, change)
      repeat until receive(watcher) == change
    end
  ]] .. source)
  local command = { "unshare", flags or "--", os.getenv "EVLOOP_LUA", "-e", script }
  local result = await(process.run(command))
  assert.same({ 0, "" }, { result.code, result.stderr })
  return result.stdout
end

helpers.each_mode(function()
  describe("a recursive fs.watch #unix", function()
    it("follows directories that are old, new and renamed, and no link", function()
      local dir <close> = folder()
      dir:shell "mkdir -p top/a/b outside && touch top/a/b/old && ln -s ../outside top/link"
      local watcher <close> = await(ev.spawn(fs.watch, dir / "top", RECURSIVE))
      dir:shell "touch outside/file && echo x >>top/a/b/old && mkdir -p top/c/d && touch top/c/d/e"
      local seen = expect(watcher, "changed a/b/old", "created c", "created c/d", "created c/d/e")
      assert.is_nil(seen["created link/file"] or seen["created a/b/old"])
      dir:shell "mv top/a top/c/z && mv top/c/d outside"
      expect(watcher, "removed a", "removed c/d", "created c/z", "created c/z/b/old")
      dir:shell "mkdir outside/d/unwatched top/c/z/b/new"
      assert.is_nil(expect(watcher, "created c/z/b/new")["created c/d/unwatched"])
    end)
  end)

  describe("fs.watch with a debounce #unix", function()
    it("holds a change for that long", function()
      local dir <close> = folder()
      local watcher <close> = fs.watch(dir.path, { debounce = helpers.portable and 300 or 30 })
      local start = ev.now()
      dir:shell "mkdir new"
      assert.equal("created new", next_change(watcher))
      assert.is_true(ev.now() - start >= (helpers.portable and 300 or 30))
    end)

    it("gives one change for each name #linux", function()
      local dir <close> = folder()
      dir:shell "touch gone"
      local watcher <close> = fs.watch(dir.path, { debounce = 10 })
      dir:shell "echo 1 >>gone && echo 1 >new && rm gone && mkdir other && echo 2 >>new"
      for _, change in ipairs { "removed gone", "created other", "created new" } do
        assert.equal(change, next_change(watcher))
      end
      assert.equal("pending", watcher:receive():state())
    end)
  end)
end)

describe("fs.watch #unix", function()
  it("refuses bad options, at the caller's line", function()
    for problem, options in pairs {
      ["unknown option 'depth'"] = { depth = 1 },
      ["'recursive' must be a boolean"] = { recursive = 1 },
      ["'debounce' must be a number"] = { debounce = "1" },
      ["'debounce' must be 0 or more"] = { debounce = 0 / 0 },
      ["table expected"] = true,
    } do
      local _, err = pcall(function()
        local _ <close> = fs.watch(".", options)
      end)
      assert.matches("watch_tree_spec.lua:%d+: bad argument to 'watch' .*" .. problem, err)
    end
  end)

  it("is not silenced by a file that never rests, with a debounce #linux", function()
    local dir <close> = folder()
    local watcher <close> = fs.watch(dir.path, { debounce = 20 })
    dir:shell "mkdir once"
    local first = ev.spawn(next_change, watcher)
    while first:state() == "pending" do
      dir:put("log", "x", "a")
      await(ev.sleep(1))
    end
    assert.equal("created once", await(first))
  end)

  it("shares its descriptors, but not its changes or its end #linux", function()
    local source = [[
      local first = fs.watch(dir)
      local before, others = sys.descriptor_count(), {}
      shell "mkdir early"
      for i = 1, 200 do
        others[i] = fs.watch(dir, { recursive = i % 2 == 0 })
      end
      print(sys.descriptor_count() - before, receive(first))
      first:close()
      shell "mkdir late"
      for _, watcher in ipairs(others) do
        assert(receive(watcher) == "created late")
        watcher:close()
      end
    ]]
    assert.same({ "0\tcreated early\n" }, { output_of(source) })
  end)
end)

describe("a recursive fs.watch #unix", function()
  it("lets timers run while it starts, and is closed if that is cancelled #linux", function()
    local dir <close> = folder()
    dir:shell "mkdir $(seq 2000) 2000/last"
    local cancelled = ev.spawn(fs.watch, dir.path, RECURSIVE)
    await(ev.sleep(0))
    assert.matches(dir.path, system.printed_handles(), 1, true)
    cancelled:cancel()
    assert.equal("cancelled", failure_of(cancelled).code)
    assert.is_nil(system.printed_handles():find(dir.path, 1, true))
    local starting, ticks = ev.spawn(fs.watch, dir.path, RECURSIVE), 0
    while starting:state() == "pending" do
      await(ev.sleep(0.1))
      ticks = ticks + 1
    end
    local watcher <close> = await(starting)
    assert.is_true(ticks > 1)
    dir:shell "mkdir 2000/last/new"
    assert.equal("created 2000/last/new", next_change(watcher))
  end)

  it("watches every directory after renames that it hears of late #linux", function()
    local dir <close> = folder()
    dir:shell "mkdir -p top/a/x top/b/y"
    local watcher <close> = fs.watch(dir / "top", RECURSIVE)
    dir:shell "cd top && mkdir a/x/n && mv a c && mv b a && mv c b && mv b/x a/y && mkdir b/x"
    expect(watcher, "created a/y/x/n", "created b/x")
    dir:shell "cd top && mkdir a/y/x/n/1 b/x/2"
    expect(watcher, "created a/y/x/n/1", "created b/x/2")
    dir:shell "mkdir -p new/p/q && mv top old && mv new top"
    expect(watcher, "overflow ")
    dir:shell "mkdir old/a/unwatched top/p/q/r"
    assert.equal("created p/q/r", next_change(watcher))
    dir:shell "rm -r top"
    expect(watcher, "removed p/q/r", "removed p")
    assert.is_nil(next_change(watcher))
  end)

  it("says overflow if the system drops changes, and finds what it missed #linux", function()
    local source = [[
      shell "touch 0 1"
      local watcher <close> = fs.watch(dir, { recursive = true })
      local files = { [0] = io.open(dir .. "/0", "w"), io.open(dir .. "/1", "w") }
      for i = 0, io.open("/proc/sys/fs/inotify/max_queued_events"):read "n" do
        files[i % 2]:write("x"):flush()
      end
      shell "mkdir -p missed/too"
      expect(watcher, "overflow ")
      shell "mkdir missed/too/new"
      print(receive(watcher))
    ]]
    assert.equal("created missed/too/new\n", output_of(source))
  end)

  it("fails clearly at the limit of watches, and recovers #mounts #linux", function()
    local source = [[
      shell "echo 40 >/proc/sys/user/max_inotify_watches"
      shell "mkdir top big && cd big && mkdir $(seq 50)"
      local function show(_, err)
        print(err.code, err.message:match "max_user_watches")
      end
      local watcher <close> = fs.watch(dir .. "/top", { recursive = true })
      show(pcall(fs.watch, dir .. "/big", { recursive = true }))
      shell "cd top && mkdir $(seq 50) 50/inner"
      show(pcall(expect, watcher, "nothing"))
      shell "cd top && rmdir $(seq 40)"
      repeat until pcall(expect, watcher, "created 50/inner")
    ]]
    assert.equal(("ENOSPC\tmax_user_watches\n"):rep(2), output_of(source, "-r"))
  end)

  it("follows a mount within the tree #mounts #linux", function()
    local source = [[
      shell "mkdir -p top/sub other/inner"
      local watcher <close> = fs.watch(dir .. "/top", { recursive = true })
      for _, command in ipairs {
        "mount --bind other top/sub", "mkdir other/inner/one",
        "umount top/sub", "mkdir top/sub/two",
      } do
        shell(command)
        print(receive(watcher))
      end
    ]]
    local expected = "overflow \ncreated sub/inner/one\noverflow \ncreated sub/two\n"
    assert.equal(expected, output_of(source, "-rm"))
  end)

  it("fails clearly for a directory whose path is too long", function()
    local dir <close> = folder()
    local watcher <close> = fs.watch(dir.path, RECURSIVE)
    dir:shell("mkdir -p " .. (("x"):rep(250) .. "/"):rep(18))
    assert.equal("ENAMETOOLONG", failure_of(expect, watcher, "nothing").code)
  end)

  it("takes in a directory once it may be read #mounts", function()
    local source = [[
      shell "mkdir -p hidden/inner && chmod 0 hidden"
      local watcher <close> = fs.watch(dir, { recursive = true })
      shell "chmod 700 hidden"
      print(receive(watcher), receive(watcher))
    ]]
    assert.equal("changed hidden\tcreated hidden/inner\n", output_of(source, "-U"))
  end)
end)

local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"
local system = require "spec.support.system"

local await, failure_of = ev.await, helpers.failure_of

local function next_change(watcher)
  local change = await(ev.timeout(watcher:receive(), 20000))
  return change and change.event .. " " .. change.name
end

--- Skips other changes, as one step may give several.
local function expect_change(watcher, pattern)
  repeat
  until assert(next_change(watcher), "the watch is over"):find(pattern)
end

--- The output of a program in new namespaces. Its `show` runs a command while a receiver waits.
local function in_namespace(source, flags)
  local dir <close> = folder()
  local prelude = dir:script [[
    local ev, fs = require "evloop", require "evloop.fs"
    local function shell(command)
      assert(os.execute(("cd '%s' && %s"):format(dir, command)))
    end
    local function show(watcher, command)
      local running = ev.spawn(function()
        ev.await(ev.sleep(1))
        shell(command)
      end)
      local change = ev.await(ev.timeout(watcher:receive(), 20000))
      ev.await(running)
      print(change.event .. " " .. change.name)
    end
  ]]
  local command = { "unshare", flags or "-rm", os.getenv "EVLOOP_LUA", "-e", prelude .. source }
  local result = await(require("evloop.process").run(command))
  assert.same({ 0, "" }, { result.code, result.stderr })
  return result.stdout
end

describe("fs.watch #unix", function()
  it("follows a file through links that are switched, removed and made again", function()
    local dir <close> = folder()
    dir:shell "mkdir v1 v2 && touch v1/real v2/real && ln -s v1 now && ln -s now/real app"
    local watcher <close> = fs.watch(dir / "app")
    dir:shell "ln -s v2 new && mv -T new now && rm -r v1"
    assert.equal("changed app", next_change(watcher))
    dir:put("v2/real", "more", "a")
    assert.equal("changed app", next_change(watcher))
    dir:shell "rm app"
    assert.equal("removed app", next_change(watcher))
    dir:shell 'ln -s "$PWD/v2/../v2/real" app'
    assert.equal("created app", next_change(watcher))
    dir:shell "touch plain && mv plain app"
    assert.matches("^c%a+ app$", next_change(watcher))
    dir:put("v2/real", "no longer watched", "a")
    dir:shell "rm app"
    assert.equal("removed app", next_change(watcher))
  end)

  it("follows a directory through a link, and ends when the directory is gone", function()
    local dir <close> = folder()
    dir:shell "mkdir v1 v2 && touch v2/first && ln -s v1 now"
    local watcher <close> = fs.watch(dir / "now")
    dir:shell "rm now"
    assert.equal("timeout", failure_of(ev.timeout(watcher:receive(), 300)).code)
    dir:shell "ln -s v2 now"
    assert.equal(helpers.portable and "created first" or "overflow ", next_change(watcher))
    dir:shell "touch v1/old && mkdir v2/new"
    assert.equal("created new", next_change(watcher))
    dir:shell "rm -r v2"
    expect_change(watcher, "^removed")
    expect_change(watcher, "^removed")
    assert.is_nil(next_change(watcher))
  end)

  it("tells of a change to a mounted file #mounts", function()
    local dir <close> = folder()
    dir:shell "mkdir host guest && touch host/source guest/app"
    local source = dir:script [[
      local ev, fs = require "evloop", require "evloop.fs"
      local watcher <close> = fs.watch(dir .. "/guest/app")
      for _, command in ipairs { "echo x >>%s/host/source", "chmod 700 %s/guest/app" } do
        assert(os.execute(command:format(dir)))
        local change = ev.await(ev.timeout(watcher:receive(), 20000))
        print(change.event, change.name)
      end
    ]]
    local script = 'mount --bind "$0/host/source" "$0/guest/app" && exec "$@"'
    local lua = os.getenv "EVLOOP_LUA"
    local command = { "unshare", "-rm", "sh", "-c", script, dir.path, lua, "-e", source }
    local result = await(require("evloop.process").run(command))
    assert.same({ code = 0, stdout = ("changed\tapp\n"):rep(2), stderr = "" }, result)
  end)

  it("follows a file when a directory above it is replaced, and ends when that is gone", function()
    local dir <close> = folder()
    dir:shell "mkdir -p app/a/b new/a/b && touch app/a/b/file && echo new >new/a/b/file"
    local watcher <close> = fs.watch(dir / "app/a/b/file")
    assert(os.rename(dir / "app", dir / "old"))
    assert.equal("removed file", next_change(watcher))
    assert(os.rename(dir / "new", dir / "app"))
    assert.equal("created file", next_change(watcher))
    dir:put("app/a/b/file", "more", "a")
    assert.equal("changed file", next_change(watcher))
    dir:shell "mv app/a app/z && echo unwatched >>app/z/b/file"
    assert.equal("removed file", next_change(watcher))
    assert.is_nil(next_change(watcher))
  end)

  it("follows a directory that is replaced, alone while in use or with one above #linux", function()
    local dir <close> = folder()
    dir:shell "mkdir -p app/a/b new/a/b"
    local watcher <close> = fs.watch(dir / "app/a/b/.")
    local _ <close> = assert(io.open(dir / "app/a/b"))
    for _, command in ipairs { "rmdir app/a/b && mkdir app/a/b", "mv app old && mv new app" } do
      dir:shell(command)
      assert.equal("overflow ", next_change(watcher))
    end
    dir:shell "mkdir old/a/b/unwatched app/a/b/entry"
    assert.equal("created entry", next_change(watcher))
  end)

  it("follows mounts that come and go, on the path or above it #mounts #linux", function()
    local output = in_namespace [[
      shell "mkdir -p app/sub other/sub && touch app/sub/file other/sub/file source"
      local file <close> = fs.watch(dir .. "/app/sub/file")
      local directory <close> = fs.watch(dir .. "/app/sub")
      show(file, "mount --bind source app/sub/file")
      show(file, "echo x >>source")
      show(file, "umount app/sub/file")
      show(directory, "mount --bind other app")
      show(directory, "mkdir other/sub/one")
      show(directory, "umount app")
      show(directory, "mkdir other/sub/two app/sub/three")
    ]]
    local expected = "overflow \ncreated one\noverflow \ncreated three\n"
    assert.equal(("changed file\n"):rep(3) .. expected, output)
  end)

  it("follows a link and a file where it may not read #mounts", function()
    local source = [[
      shell "mkdir hidden && touch hidden/v1 hidden/v2 && ln -s v1 hidden/now"
      shell "chmod 200 hidden/v2 && chmod 300 hidden"
      assert(not io.open(dir .. "/hidden"))
      local watcher <close> = fs.watch(dir .. "/hidden/now")
      show(watcher, "ln -s v2 hidden/new && mv -T hidden/new hidden/now")
      show(watcher, "echo x >>hidden/v2")
      shell "chmod 700 hidden"
    ]]
    -- An unmapped user has no privilege over the files, even if the specs run as root.
    assert.equal(("changed now\n"):rep(2), in_namespace(source, "-U"))
  end)

  it("keeps to a relative path after a change of directory", function()
    local dir <close> = folder()
    dir:shell "mkdir sub"
    local source = [[
      sys.chdir(dir)
      local watcher <close> = require("evloop.fs").watch "sub"
      sys.chdir "/"
      assert(io.open(dir .. "/sub/file", "w")):close()
      print(ev.await(ev.timeout(watcher:receive(), 20000)).name)
    ]]
    assert.equal("file\n", (programs.output(dir:script(source))))
  end)

  it("wakes neither for time nor for the neighbours of its ancestors #mounts #linux", function()
    local output = in_namespace [[
      local sys = require "sys"
      shell "mkdir -p a/b && touch a/b/file"
      local watcher <close> = fs.watch(dir .. "/a/b/file")
      local _ <close> = io.popen(("for i in $(seq 20); do mkdir %s/$i; done"):format(dir))
      local before = sys.context_switches(sys.thread_id())
      assert(not pcall(ev.await, ev.timeout(watcher:receive(), 1100)))
      print(sys.context_switches(sys.thread_id()) - before)
    ]]
    assert.is_true(tonumber(output) < 5, output)
  end)

  it("can be opened and closed more often than the system has instances #threads", function()
    local dir <close> = folder()
    local source = [[
      local fs, before = require "evloop.fs", sys.descriptor_count()
      for _ = 1, 150 do
        fs.watch(dir):close()
      end
      require("spec.support.system").eventually(function()
        return sys.descriptor_count() <= before
      end)
    ]]
    assert.same({ "", "" }, { programs.output(dir:script(source)) })
  end)
end)

helpers.each_mode(function(mode)
  describe("fs.watch #unix", function()
    it("tells of entries that are created, changed and removed, and then of the end", function()
      local dir <close> = folder()
      dir:shell "mkdir sub"
      local watcher <close> = fs.watch(dir / "sub")
      dir:put("sub/file", "")
      assert.equal("created file", next_change(watcher))
      dir:put("sub/file", "more", "a")
      assert.equal("changed file", next_change(watcher))
      dir:shell "rm -r sub"
      assert.equal("removed file", next_change(watcher))
      assert.is_nil(next_change(watcher))
      assert.is_nil(next_change(watcher))
    end)

    it("follows one file across its replacement, and ignores its neighbours", function()
      local dir <close> = folder()
      dir:shell "mkdir sub"
      local watcher <close> = fs.watch(dir:put("sub/file", "old"))
      dir:put("sub/neighbour", "x")
      await(fs.write_file(dir / "sub/file", "new"))
      assert.matches("^c%a+ file$", next_change(watcher))
      dir:put("sub/file", "er", "a")
      assert.equal("changed file", next_change(watcher))
      dir:shell "rm -r sub"
      assert.equal("removed file", next_change(watcher))
      assert.is_nil(next_change(watcher))
    end)

    it("loses nothing to a time-out, nor in a burst", function()
      local dir <close> = folder()
      local watcher <close> = fs.watch(dir.path)
      assert.equal("timeout", failure_of(ev.timeout(watcher:receive(), 5)).code)
      dir:shell "mkdir $(seq 400)"
      local seen, expected = {}, {}
      for i = 1, 400 do
        expected["created " .. i] = true
        seen[next_change(watcher)] = true
      end
      assert.same(expected, seen)
    end)

    it("rejects its receivers once it is closed", function()
      local dir <close> = folder()
      local watcher = fs.watch(dir.path)
      local waiting = ev.spawn(failure_of, watcher:receive())
      watcher:close()
      watcher:close()
      assert.equal("closed", await(waiting).code)
      assert.equal("closed", failure_of(watcher:receive()).code)
    end)

    it("raises for a missing path", function()
      local dir <close> = folder()
      local err = failure_of(fs.watch, dir / "missing")
      assert.equal("ENOENT", err.code)
      assert.matches("cannot watch " .. dir / "missing", err.message, 1, true)
    end)

    it("keeps the loop alive only while it has a receiver and is not unref'd", function()
      local dir <close> = folder()
      local watcher <close> = fs.watch(dir.path)
      ev.run() -- a checked build has tasks of its own, which must end first
      assert.is_false((ev.step()))
      ev.spawn(failure_of, watcher:receive())
      assert.is_true((ev.step()))
      assert.matches("%[RA%-%] watcher 0x%x+ /", system.printed_handles())
      assert.equal(watcher, watcher:unref())
      assert.is_false((ev.step()))
    end)

    it("is closed by the collector, and quietly with the state", function()
      local dir <close> = folder()
      local source = [[
        local fs, before = require "evloop.fs", sys.descriptor_count()
        fs.watch(dir)
        collectgarbage()
        require("spec.support.system").eventually(function()
          return sys.descriptor_count() == before
        end)
        kept = fs.watch(dir)
      ]]
      assert.same({ "", "" }, { programs.output(dir:script(source), mode) })
    end)
  end)
end)

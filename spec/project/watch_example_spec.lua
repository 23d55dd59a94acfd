-- examples/watch.lua, as a user at a terminal or a program behind a pipe meets it.
local ev = require "evloop"
local folder = require "spec.support.folder"
local helpers = require "spec.support.helpers"
local process = require "evloop.process"
local session = require "spec.support.session"
local system = require "spec.support.system"

-- Two commands that never end. The first tells of the watcher, itself and a child of its own.
local ENDLESS = [['sleep 100 & echo pids $PPID $$ $!.; wait' cat]]
local PIDS = "%[cat%] pids (%d+) (%d+) (%d+)%."

local function watch(dir, commands)
  return ("lua examples/watch.lua -i %%.o$ %s %s"):format(dir.path, commands)
end

local function have_ended(...)
  for _, pid in ipairs { ... } do
    assert.is_true(system.has_ended(pid))
  end
end

helpers.each_mode(function(mode)
  describe("examples/watch.lua #terminal", function()
    it("shows progress, reruns on a key, and leaves nothing behind at Ctrl-C", function()
      local dir <close> = folder()
      local user <close> = session.on_terminal(mode, watch(dir, ENDLESS) .. "; mode")
      local _, shell, child = user:expect(PIDS)
      user:expect "\r\27%[Krunning [%d.]+ s   r: rerun, q: quit"
      user:type "r"
      user:expect "\r\27%[K%-%- rerun\r\n"
      have_ended(shell, child)
      _, shell, child = user:expect(PIDS)
      user:type "\3"
      user:expect_restored(130)
      have_ended(shell, child)
      assert.matches("\r\27%[Kstatus", user.output)
    end)

    it("fits its progress to the terminal, and quits on a key", function()
      local dir <close> = folder()
      local script = "stty cols 8; " .. watch(dir, ENDLESS) .. "; mode"
      local user <close> = session.on_terminal(mode, script)
      local _, shell, child = user:expect(PIDS)
      user:expect "Krunning\r"
      user:type "q"
      user:expect_restored(0)
      have_ended(shell, child)
    end)

    it("on a pipe prints plain lines, and reruns when files that matter change", function()
      local dir <close> = folder()
      dir:shell "mkdir -p a/b; echo one >a/b/text"
      local first = ("'cat %s; echo warning >&2'"):format(dir / "a/b/text")
      local user <close> = session.on_pipes(mode, watch(dir, first .. " 'tr a-z A-Z' 'grep ONE'"))
      local lines = user:expect "^%-%- watching [^\n]*\n(.-)%-%- passed, [%d.]+ s\n"
      assert.same({ "", 2 }, { lines:gsub("%[%a+%] %a+\n", "") })
      assert.matches("[grep] ONE\n", lines, 1, true)
      assert.matches("[cat] warning\n", lines, 1, true)
      dir:shell "touch .hidden a/text~ a/main.o"
      ev.await(ev.sleep(200))
      dir:shell "echo two >.new; mv .new a/b/text"
      assert.matches("^%-%- a/b/text %a+$", user:expect "(.-)\n")
      user:expect "%-%- failed %(1%): grep ONE, [%d.]+ s\n"
      assert.not_matches("[\r\27]", user.output)
    end)

    it("on a pipe ends a run before the next, and the last one on SIGINT", function()
      local dir <close> = folder()
      local user <close> = session.on_pipes(mode, watch(dir, ENDLESS))
      local watcher, shell, child = user:expect(PIDS)
      dir:put("new", "")
      user:expect "%-%- new %a+\n"
      have_ended(shell, child)
      shell, child = select(2, user:expect(PIDS))
      ev.await(process.run { "sh", "-c", "kill -INT " .. watcher })
      assert.equal("status 130.", user:expect "\n(.-)\n")
      have_ended(shell, child)
    end)

    it("lets a command stop reading early, and fails once its directory is gone", function()
      local dir <close> = folder()
      dir:shell "mkdir tree"
      local user <close> = session.on_pipes(mode, watch({ path = dir / "tree" }, "yes 'head -1'"))
      user:expect "%[head%] y\n%-%- passed"
      dir:shell "rmdir tree"
      user:expect "watch.lua: [^\n]*tree is gone\nstatus 1%."
    end)

    it("ends when nobody reads its output any more", function()
      local dir <close> = folder()
      local user <close> = session.on_pipes(mode, watch(dir, "yes | head -1; echo ended"))
      user:expect "watch.lua: [^\n]*Broken pipe.*ended"
    end)
  end)
end)

it("examples/watch.lua is under 100 lines", function()
  local file <close> = assert(io.open "examples/watch.lua")
  assert.is_true(select(2, file:read("a"):gsub("\n", "")) < 100)
end)

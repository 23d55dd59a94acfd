local ev = require "evloop"
local helpers = require "spec.support.helpers"

local function stderr_of(mode, ...)
  local source = table.concat({ 'local ev = require "evloop"', ... }, "\n")
  local status, _, stderr = helpers.run_lua(source, { mode = mode })
  assert.equal(1, status)
  return stderr
end

local TIMES_OUT = "ev.await(ev.timeout(ev.promise(), 1))"

helpers.each_mode(function(mode)
  describe("an error object that ends the script", function()
    it("names the line of the await", function()
      assert.matches(
        "timeout after 1 ms, waiting for promise\nstack traceback:.*:2: in main chunk",
        stderr_of(mode, TIMES_OUT)
      )
    end)

    it("names where it was raised in a task, too", function()
      for _, wait in ipairs { "ev.await(ev.spawn(fail))", "ev.run(fail)" } do
        local stderr = stderr_of(mode, "local function fail()", TIMES_OUT, "end", wait)
        assert.matches(
          "timeout after 1 ms, waiting for promise\nraised at:.*:3: in .*:5: in main chunk",
          stderr
        )
      end
    end)

    it("names the line that raised it again", function()
      local stderr =
        stderr_of(mode, "local _, err = pcall(function()", TIMES_OUT, "end)", "error(err)")
      assert.matches(
        "timeout after 1 ms, waiting for promise\nstack traceback:.*:5: in main chunk",
        stderr
      )
    end)
  end)

  describe("any error that ends the script", function()
    for kind, value in pairs {
      string = '"bad"',
      table = "{}",
      object = 'setmetatable({}, { __tostring = function() return "bad" end })',
    } do
      it("shows where a " .. kind .. " was raised, and the awaits that it passed", function()
        local stderr = stderr_of(
          mode,
          "local function parse() error(" .. value .. ") end",
          "local function load_user() ev.await(ev.sleep(1)); parse() end",
          "local function serve() ev.await(ev.spawn(load_user)) end",
          "local _, err = pcall(ev.run, serve)",
          "error(err, 0)"
        )
        assert.matches("\nraised at:.*:2: .*'parse'.*:3: .*\nawaited at:.*:4: ", stderr)
        assert.matches("\nstack traceback:.*:6: in main chunk", stderr)
        assert.equal(1, select(2, stderr:gsub("stack traceback", "")))
      end)
    end

    it("does not show the past of another error", function()
      local stderr = stderr_of(mode, 'pcall(ev.run, function() error "old" end)', 'error "new"')
      assert.matches(":3: new\nstack traceback:", stderr)
    end)

    it("names the line of a call that raises an error object itself", function()
      local stderr = stderr_of(
        mode,
        'local net = require "evloop.net"',
        'local listener = net.listen { host = "127.0.0.1" }',
        'net.listen { host = "127.0.0.1", port = select(2, listener:address()) }'
      )
      assert.matches("in use\nstack traceback:.*:4: in main chunk", stderr)
    end)
  end)

  it("a program's own message handler gets the plain text of an error object", function()
    local function concatenate(err)
      return "" .. err
    end
    for _, handler in ipairs { tostring, concatenate } do
      local _, text = xpcall(ev.await, handler, ev.timeout(ev.promise(), 1))
      assert.equal("timeout after 1 ms, waiting for promise", text)
    end
    local err = helpers.failure_of(ev.timeout(ev.promise(), 1))
    assert.equal("timeout after 1 ms, waiting for promise", ev.exclusive(string.format, "%s", err))
  end)
end)

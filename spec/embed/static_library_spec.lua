-- libevloop.a and evloop.h, as a host's build sees them.
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

local BUILD = os.getenv "EVLOOP_BUILD"

local function output_of(command)
  local pipe = assert(io.popen(command))
  local output = pipe:read "a"
  assert(pipe:close())
  return output
end

describe("libevloop.a", function()
  -- With only the searcher of package.preload left, any module that is not built in fails.
  local function static_output(source)
    local script = "package.searchers = { package.searchers[1] }; " .. source
    return (programs.host_script_output("frames", script):gsub("%d+ frames;.*", ""))
  end

  it("has two global symbols", function()
    local names = {}
    for name in output_of(("nm -gP '%s/libevloop.a'"):format(BUILD)):gmatch "_?(%S+) [A-TV-Z] " do
      names[#names + 1] = name
    end
    table.sort(names)
    assert.same({ "evloop_preload", "luaopen_evloop_core" }, names)
  end)

  it("serves a host that has no file of evloop's on its paths", function()
    local command =
      "cd / && echo '%s' | LUA_PATH=none LUA_CPATH=none timeout 60 '%s/hosts/frames' /dev/stdin"
    local script =
      'require("evloop").sleep(1):next(function() print(package.path, package.cpath) end)'
    assert.matches("^none\tnone\n", output_of(command:format(script, BUILD)))
  end)

  it("holds every module under lua/ but those of the HTTP rock", function()
    local missing =
      "for name in (%q):gmatch '%%S+' do if not package.preload[name] then print(name) end end"
    local names =
      output_of("cd lua && find evloop -name '*.lua' | grep -vE '^evloop/(http|websocket)'")
        :gsub("%.lua", "")
        :gsub("/init\n", "\n")
        :gsub("/", ".")
    assert.matches("evloop.net", names, 1, true)
    assert.equal("", static_output(missing:format(names)))
  end)

  it("runs the modules that it holds", function()
    local output = static_output [[
      local ev, net = require "evloop", require "evloop.net"
      ev.spawn(function()
        local listener <close> = net.listen()
        local client <close> = ev.await(net.connect(listener:address()))
        local server <close> = ev.await(listener:accept())
        client:write "hello\n"
        print(ev.await(server:read_line()))
      end)
    ]]
    assert.equal("hello\n", output)
  end)

  it("keeps file names, line numbers and the names of locals", function()
    local listen = require("evloop.net").listen
    local output = static_output [[
      local listen = require("evloop.net").listen
      local info = debug.getinfo(listen)
      print(info.source, info.linedefined, debug.getlocal(listen, 1))
    ]]
    local expected = "@evloop/net.lua\t%d\t%s\n"
    assert.equal(
      expected:format(debug.getinfo(listen).linedefined, debug.getlocal(listen, 1)),
      output
    )
  end)
end)

describe("evloop.h", function()
  it("works from C++", function()
    assert.equal("42\n", programs.host_output("cplusplus", ""))
  end)

  it("names both versions when the module's does not match", function()
    local source = ('package.cpath = %q .. package.cpath; require "primes"'):format(
      BUILD .. "/mismatch/?.so;"
    )
    local status, _, stderr = helpers.run_lua(source)
    assert.equal(1, status)
    assert.matches(
      "compiled for version 999 of evloop's C API, but the module has version %d+: rebuild",
      stderr
    )
  end)
end)

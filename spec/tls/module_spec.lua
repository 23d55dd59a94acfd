-- The TLS module as a second rock.
local programs = require "spec.support.programs"

local BUILD = os.getenv "EVLOOP_BUILD"

local function output_of(command)
  local pipe <close> = assert(io.popen(command))
  return pipe:read "a"
end

describe("the TLS module", function()
  it("is asked for by name when it is missing", function()
    local message = programs.output [[
      package.cpath = ""
      print(select(2, pcall(require, "evloop.tls")))]]
    assert.matches("needs the rock evloop-tls", message, 1, true)
    assert.matches("libssl-dev", message, 1, true)
  end)

  it("refuses a core of another version", function()
    local message = programs.output(
      ([[
      package.preload["evloop.tls_core"] = package.loadlib(%q, "luaopen_evloop_tls_core")
      print(select(2, pcall(require, "evloop.tls")))]]):format(
        BUILD .. "/mismatch/tls_core.so"
      )
    )
    assert.matches("version 999 of evloop's stream API, but the module has version 1", message)
  end)

  it("serves several threads at once", function()
    local dir <close> = require "spec.support.certificates"()
    local output = programs.output(dir:script [[
      local pool = require("evloop.worker").pool(2)
      print(table.concat(ev.await(pool:map({ "a", "b", "c", "d" }, function(word)
        local net, tls = require "evloop.net", require "evloop.tls"
        local listener <close> = net.listen()
        local host, port = listener:address()
        local connecting = tls.connect(host, port, { verify = false })
        local stem = dir .. "/server"
        local options = { server = true, certificate = stem .. ".pem", key = stem .. ".key" }
        local server <close> = ev.await(tls.wrap(ev.await(listener:accept()), options))
        local client <close> = ev.await(connecting)
        client:write(word)
        return ev.await(server:read())
      end))))
      ev.await(pool:close())]])
    assert.equal("abcd\n", output)
  end)

  it("reports no handshake that the end of the script cuts short", function()
    local _, stderr = programs.output [[
      local net, tls = require "evloop.net", require "evloop.tls"
      local listener = net.listen()
      for _, ending in ipairs { "close", "abort" } do
        local stream = ev.await(net.connect(listener:address()))
        ev.spawn(function()
          local _ <close> = setmetatable({}, { __close = function() stream[ending](stream) end })
          ev.await(tls.wrap(stream, { verify = false }))
        end):unref()
      end
      ev.await(ev.sleep(1))]]
    assert.equal("", stderr)
  end)

  it("has the sources in its rockspec that the Makefile builds", function()
    local rockspec = {}
    assert(loadfile("rockspec/evloop-tls-scm-1.rockspec", "t", rockspec))()
    local listed = output_of("printf '%s\\n' " .. rockspec.build.build_command:match "src/.*%.c")
    assert.equal(output_of "MAKEFLAGS= make --silent manifest-tls", listed)
  end)

  it("exports only its entry point #elf", function()
    local command = "nm -D --defined-only '%s/evloop/tls_core.so' | awk '$NF !~ /^_/ { print $NF }'"
    assert.equal("luaopen_evloop_tls_core\n", output_of(command:format(BUILD)))
  end)

  it("is the only one that needs OpenSSL #elf", function()
    local command = "readelf -d '%s/evloop/%s.so'"
    assert.matches("libssl", output_of(command:format(BUILD, "tls_core")))
    assert.is_nil(output_of(command:format(BUILD, "core")):find "libssl")
  end)
end)

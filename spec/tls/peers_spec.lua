-- TLS against other programs: `openssl s_server`, `openssl s_client` and `curl`.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"
local secure = require "spec.support.secure"
local sockets = require "spec.support.sockets"
local tls = require "evloop.tls"

local await, expect_error, failure_of = ev.await, secure.expect_error, helpers.failure_of

local function await_line(stream, pattern)
  for line in stream:lines() do
    if line:find(pattern) then
      return line:match(pattern)
    end
  end
  error("no line matches " .. pattern, 2)
end

-- Calls `talk(connecting, child, port)` with a server for one connection, and then ends that.
local function with_s_server(arguments, options, talk)
  local command = { cwd = secure.dir.path, stdin = "pipe", stdout = "pipe", stderr = "stdout" }
  local line = "stdbuf -oL openssl s_server -accept 127.0.0.1:0 -naccept 1 "
    .. "-cert server.pem -key server.key "
  for word in (line .. arguments):gmatch "%S+" do
    command[#command + 1] = word
  end
  local child <close> = process.spawn(command)
  local port = tonumber(await_line(child.stdout, "^ACCEPT .*:(%d+)"))
  talk(tls.connect("127.0.0.1", port, secure.client(options)), child, port)
end

secure.each_mode(function()
  describe("a client of openssl s_server", function()
    for flag, protocol in pairs { ["-tls1_2"] = "TLSv1.2", ["-tls1_3"] = "TLSv1.3" } do
      it("fetches a file over " .. protocol, function()
        local content = ("0123456789"):rep(300000)
        secure.dir:put("file", content)
        with_s_server(
          flag .. " -WWW -alpn http/1.1",
          { alpn = { "http/1.1" } },
          function(connecting)
            local stream <close> = await(connecting)
            assert.same(
              { protocol, "http/1.1" },
              { tls.info(stream).protocol, tls.info(stream).alpn }
            )
            stream:write "GET /file HTTP/1.0\r\n\r\n"
            assert.matches("200 ok", await(stream:read_until "\r\n\r\n"))
            assert.is_true(await(stream:read_all()) == content)
          end
        )
      end)
    end

    for _, flags in ipairs { "-tls1_2", "-tls1_2 -no_ticket", "-tls1_3" } do
      it("resumes its session with " .. flags, function()
        with_s_server(flags .. " -www -naccept 3", nil, function(connecting, _, port)
          for round = 1, 3 do
            local stream <close> =
              await(round == 1 and connecting or tls.connect("127.0.0.1", port, secure.client()))
            stream:write "GET / HTTP/1.0\r\n\r\n"
            assert.matches(round == 1 and "\nNew, " or "\nReused, ", await(stream:read_all()))
            assert.equal(round > 1, tls.info(stream).resumed)
          end
        end)
      end)
    end

    it("refuses a version below min_version", function()
      with_s_server("-tls1_2", { min_version = "TLSv1.3" }, function(connecting)
        expect_error("tls", "protocol version", failure_of(connecting))
      end)
    end)

    it("offers only its ciphers for TLS 1.2", function()
      local cipher = "ECDHE-ECDSA-AES128-GCM-SHA256"
      with_s_server(
        "-tls1_2",
        { ciphers = "TLS_AES_128_GCM_SHA256:" .. cipher },
        function(connecting)
          local stream <close> = await(connecting)
          assert.equal(cipher, tls.info(stream).cipher)
        end
      )
    end)

    it("refuses TLS 1.1", function()
      with_s_server("-tls1_1 -cipher DEFAULT@SECLEVEL=0", nil, function(connecting)
        expect_error("tls", "protocol", failure_of(connecting))
      end)
    end)

    it("names its host, which chooses the certificate", function()
      local arguments = "-servername localhost -cert2 unknown.pem -key2 unknown.key"
      with_s_server(arguments, { verify = false }, function(connecting)
        local stream <close> = await(connecting)
        assert.equal("CN=unknown", tls.info(stream).peer_subject)
      end)
    end)

    it("fails when the server is killed", function()
      with_s_server("", nil, function(connecting, child)
        local stream <close> = await(connecting)
        stream:write "hello\n"
        await_line(child.stdout, "^hello")
        child:kill "KILL"
        expect_error("eof", "closing alert", failure_of(stream:read()))
      end)
    end)

    -- Each of these commands of s_server has the client write in the course of a read.
    for command, flag in pairs { r = "-tls1_2", K = "-tls1_3" } do
      it("takes part in a change of keys with " .. flag, function()
        with_s_server(flag .. " -msg", nil, function(connecting, child)
          local stream <close> = await(connecting)
          local reading = sockets.waiter(stream:read_line())
          stream:write "before\n"
          await_line(child.stdout, "^before")
          child.stdin:write(command, "\n")
          await_line(child.stdout, command == "r" and "^>>>.*Finished" or "^>>>.*KeyUpdate")
          stream:write "after\n"
          await_line(child.stdout, "^after")
          child.stdin:write "a reply\n"
          assert.equal("a reply", await(reading))
        end)
      end)
    end

    it("has a write wait for input, in the middle of a second handshake", function()
      with_s_server("-tls1_2", nil, function(connecting, child)
        local stream <close> = await(connecting)
        stream:write "before\n"
        await_line(child.stdout, "^before")
        child.stdin:write "r\n"
        await_line(child.stdout, "^SSL_do_handshake")
        child:kill "STOP"
        assert.equal("timeout", sockets.code_of(ev.timeout(stream:read(), 50)))
        stream:write "during\n"
        local flushing = stream:flush()
        local state = flushing:state()
        child:kill "CONT"
        assert.equal("pending", state)
        await(flushing)
        await_line(child.stdout, "^during")
      end)
    end)

    it("delivers all that it wrote, though it never read the session tickets", function()
      with_s_server("", nil, function(connecting, child)
        local stream = await(connecting)
        local output = sockets.waiter(child.stdout:read_all())
        stream:write(("z"):rep(8 << 20), "the end")
        assert.equal(0, await(stream:close()))
        assert.is_truthy(await(output):find("zthe end", 1, true))
      end)
    end)
  end)

  describe("a server", function()
    local function serve_once(options)
      local listener = sockets.own(net.listen())
      local served = sockets.waiter(ev.spawn(function()
        local stream <close> = await(listener:accept())
        await(tls.wrap(stream, secure.server(options)))
        await(stream:read_until "\r\n\r\n")
        stream:write("HTTP/1.0 200 OK\r\n\r\n", ("x"):rep(1 << 20))
        return tls.info(stream)
      end))
      return select(2, listener:address()), served
    end

    local function curl(port, ...)
      local url = ("https://localhost:%d/"):format(port)
      return await(
        process.run { cwd = secure.dir.path, "curl", "-qsS4", "--noproxy", "*", url, ... }
      )
    end

    for _, version in ipairs { "1.2", "1.3" } do
      it("answers curl over TLS " .. version, function()
        local options = { alpn = { "http/1.1" }, verify = true, ca_file = secure.dir / "ca.pem" }
        local port, served = serve_once(options)
        local trust = { "--cacert", "ca.pem", "--cert", "client.pem", "--key", "client.key" }
        local result = curl(port, "--tls-max", version, table.unpack(trust))
        assert.same({ 0, "", 1 << 20 }, { result.code, result.stderr, #result.stdout })
        local agreed = await(served)
        assert.same({ "TLSv" .. version, "http/1.1" }, { agreed.protocol, agreed.alpn })
        assert.same({ "localhost", "CN=client" }, { agreed.server_name, agreed.peer_subject })
      end)
    end

    local function s_client(port, arguments)
      local line = ("openssl s_client -ign_eof -connect 127.0.0.1:%d %s"):format(port, arguments)
      return await(process.run { "sh", "-c", line, cwd = secure.dir.path, input = "\r\n\r\n" })
    end

    for _, flag in ipairs { "-tls1_2", "-tls1_3" } do
      it("resumes with s_client " .. flag .. ", for the same name and trust only", function()
        local function visit(arguments, authority)
          local port, served = serve_once {
            verify = true,
            ca_file = secure.dir / (authority or "ca.pem"),
            certificates = { ["b.test"] = secure.identity "leaf" },
          }
          s_client(port, flag .. " -cert client.pem -key client.key " .. arguments)
          local info = await(served)
          return info == "tls" and info or { info.resumed, info.server_name, info.peer_subject }
        end
        for name, other in pairs { ["a.test"] = "b.test", ["b.test"] = "a.test" } do
          assert.same({ false, name, "CN=client" }, visit("-sess_out kept -servername " .. name))
          assert.same({ true, name, "CN=client" }, visit("-sess_in kept -servername " .. name))
          assert.same({ false, other, "CN=client" }, visit("-sess_in kept -servername " .. other))
          assert.equal("tls", visit("-sess_in kept -servername " .. name, "other-ca.pem"))
        end
      end)
    end

    it("refuses a version below min_version", function()
      local port, served = serve_once { min_version = "TLSv1.3" }
      assert.matches("alert protocol version", s_client(port, "-tls1_2").stderr)
      assert.equal("tls", await(served))
    end)

    it("hears that curl does not trust it", function()
      local port, served = serve_once()
      assert.equal(60, curl(port, "--cacert", "other-ca.pem").code)
      assert.equal("tls", await(served))
    end)

    it("refuses TLS 1.1", function()
      local port, served = serve_once()
      local old = "openssl s_client -tls1_1 -cipher DEFAULT@SECLEVEL=0 -connect 127.0.0.1:" .. port
      assert.matches(
        "alert protocol version",
        await(process.run { "sh", "-c", old, input = "" }).stderr
      )
      assert.equal("tls", await(served))
    end)
  end)
end)

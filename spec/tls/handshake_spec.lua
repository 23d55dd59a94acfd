local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local secure = require "spec.support.secure"
local sockets = require "spec.support.sockets"
local tls = require "evloop.tls"

local await, expect_error, failure_of = ev.await, secure.expect_error, helpers.failure_of

-- The port of a server that shakes hands, and closes.
local function listening()
  local listener = sockets.own(net.listen())
  listener:serve(function(stream)
    pcall(await, tls.wrap(stream, secure.server()))
  end)
  return (select(2, listener:address()))
end

secure.each_mode(function(mode)
  describe("a TLS handshake", function()
    it("tells each end what was agreed", function()
      local client, server = secure.pair({ alpn = { "a", "b", "c" } }, { alpn = { "c", "b" } })
      local agreed = tls.info(client)
      assert.matches("^TLS_", agreed.cipher)
      assert.same({ "TLSv1.3", "c" }, { agreed.protocol, agreed.alpn })
      assert.same({ "localhost", "CN=server" }, { agreed.server_name, agreed.peer_subject })
      agreed.peer_subject, agreed.peer_certificate = nil, nil
      assert.same(agreed, tls.info(server))
      assert.equal(2, #sockets.listed "tls")
      client:abort()
      assert.is_nil(tls.info(client))
      assert.is_nil(tls.info((sockets.pair())))
    end)

    it("agrees on no protocol if one end names none, and fails if they share none", function()
      assert.is_nil(tls.info((secure.pair { alpn = { "a" } })).alpn)
      assert.is_nil(tls.info((secure.pair(nil, { alpn = { "a" } }))).alpn)
      local err = secure.attempt({ alpn = { "a" } }, { alpn = { "b" } })
      expect_error("tls", "no application protocol", err)
    end)

    it("verifies an IP address, and does not send it as a name", function()
      local _, server = secure.pair { host = "127.0.0.1" }
      assert.is_nil(tls.info(server).server_name)
      expect_error("tls", "IP address mismatch", (secure.attempt { host = "127.0.0.2" }))
    end)

    it("drops the last dot of a name", function()
      local _, server = secure.pair { host = "localhost." }
      assert.equal("localhost", tls.info(server).server_name)
    end)

    it("refuses a wrong host name, and tells the server", function()
      local client, server = secure.attempt { host = "other.test" }
      expect_error(
        "tls",
        "with other.test: the peer's certificate is refused: hostname mis",
        client
      )
      expect_error("tls", "alert", server)
      assert.same({}, sockets.listed "tls")
    end)

    it("does not take a certificate's CN for a host name", function()
      local client = { host = "ca" }
      expect_error("tls", "hostname mismatch", (secure.attempt(client, secure.identity "ca")))
    end)

    it("trusts an intermediate authority, and not its siblings", function()
      local trust = { ca_file = secure.dir / "intermediate.pem" }
      assert.equal("CN=leaf", tls.info((secure.pair(trust, secure.identity "leaf"))).peer_subject)
      expect_error("tls", "local issuer", (secure.attempt(trust)))
    end)

    it("refuses an expired certificate", function()
      expect_error("tls", "has expired", (secure.attempt(nil, secure.identity "expired")))
    end)

    it("refuses a certificate of an unknown authority, unless told not to verify", function()
      local unknown = secure.identity "unknown"
      expect_error("tls", "unable to get local issuer", (secure.attempt(nil, unknown)))
      assert.equal("CN=unknown", tls.info((secure.pair({ verify = false }, unknown))).peer_subject)
    end)

    it("demands a client's certificate if the server verifies", function()
      local demanding = { verify = true, ca_file = secure.dir / "ca.pem" }
      local _, server = secure.pair(secure.identity "client", demanding)
      assert.equal("CN=client", tls.info(server).peer_subject)
      local client, err = secure.attempt(nil, demanding)
      expect_error("tls", "did not return a certificate", err)
      expect_error("tls", "certificate required", failure_of(client:read()))
      _, err = secure.attempt(secure.identity "unknown", demanding)
      expect_error("tls", "unable to get local issuer", err)
    end)

    it("fails on a peer that does not speak TLS, or that leaves", function()
      local stream = sockets.holding "220 this is plain text\r\n"
      expect_error("tls", "wrong version number", failure_of(tls.wrap(stream, secure.client())))
      assert.equal("closed", sockets.code_of(stream:read()))
      expect_error("eof", "cut off", failure_of(tls.wrap(sockets.holding "", secure.client())))
    end)

    it("closes the stream when it times out", function()
      local stream, peer = sockets.pair()
      assert.equal("timeout", sockets.code_of(ev.timeout(tls.wrap(stream, secure.client()), 5)))
      assert.equal(22, await(peer:read_all()):byte())
      assert.equal("closed", sockets.code_of(stream:write "x"))
    end)
  end)

  describe("tls.connect", function()
    it("verifies the host that it connects to, or the one that it is told", function()
      local port, ca_file = listening(), secure.dir / "ca.pem"
      for _, host in ipairs { "localhost", "127.0.0.1" } do
        local stream <close> = await(tls.connect(host, port, { ca_file = ca_file }))
        assert.equal("", await(stream:read_all()))
        assert.equal(port, select(2, stream:peer()))
      end
      local other = tls.connect("127.0.0.1", port, { ca_file = ca_file, host = "other.test" })
      expect_error("tls", "hostname mismatch", failure_of(other))
    end)

    it("trusts the system's authorities by default", function()
      expect_error("tls", "local issuer", failure_of(tls.connect("localhost", listening())))
      local running = require("evloop.process").run {
        os.getenv "EVLOOP_LUA",
        "-e",
        ('require("evloop.tls").connect("localhost", %d):await()'):format(listening()),
        env = { SSL_CERT_FILE = secure.dir / "ca.pem" },
      }
      assert.same({ code = 0, stdout = "", stderr = "" }, await(running))
    end)

    it("passes a refused connection on", function()
      local connecting = tls.connect("127.0.0.1", sockets.free_port(), secure.client())
      assert.equal("ECONNREFUSED", sockets.code_of(connecting))
    end)

    it("closes its connection when it is cancelled", function()
      local listener <close> = net.listen()
      local connecting = tls.connect("127.0.0.1", select(2, listener:address()), secure.client())
      local peer = sockets.own(await(listener:accept()))
      await(peer:read_exactly(1))
      connecting:cancel()
      assert.is_string(await(peer:read_all()))
      assert.same({}, sockets.listed "tls")
    end)
  end)

  describe("the files of TLS", function()
    it("are read again once they have been replaced", function()
      local dir, current = secure.dir, secure.identity "current"
      for _, name in ipairs { "server", "unknown", "server" } do
        dir:shell(("cp %s.pem current.pem && cp %s.key current.key"):format(name, name))
        assert.equal(
          "CN=" .. name,
          tls.info((secure.pair({ verify = false }, current))).peer_subject
        )
      end
      local trust = { ca_file = dir:put("trusted.pem", dir:get "ca.pem") }
      secure.pair(trust)
      dir:put("trusted.pem", dir:get "other-ca.pem")
      expect_error("tls", "local issuer", (secure.attempt(trust)))
    end)

    it("may be a folder of authorities", function()
      secure.dir:shell(("mkdir %s && cp ca.pem %s && openssl rehash %s"):format(mode, mode, mode))
      local options = { ca_path = secure.dir / mode }
      local stream <close> = await(tls.connect("localhost", listening(), options))
      assert.equal("CN=server", tls.info(stream).peer_subject)
    end)

    it("are named when they cannot be used, and the stream is closed", function()
      local dir = secure.dir
      dir:shell "openssl pkey -in server.key -aes128 -passout pass:sesame -out locked.key"
      secure.pair(nil, { key = dir / "locked.key", password = "sesame" })
      for text, changes in pairs {
        ["absent.pem: No such file"] = { certificate = dir / "absent.pem" },
        ["cannot load the certificate"] = { certificate = dir / "server.key" },
        ["cannot load the CA file"] = { verify = true, ca_file = dir / "make.sh" },
        ["CA folder " .. dir / "absent"] = { verify = true, ca_path = dir / "absent" },
        ["CA folder " .. dir / "ca.pem"] = { verify = true, ca_path = dir / "ca.pem" },
        ["client.key: it does not match"] = { key = dir / "client.key" },
        ["locked.key: it needs a password"] = { key = dir / "locked.key" },
        ["the password is wrong"] = { key = dir / "locked.key", password = "barley" },
      } do
        local stream, peer = sockets.pair()
        expect_error("tls", text, failure_of(tls.wrap(stream, secure.server(changes))))
        assert.equal("ECONNRESET", sockets.code_of(peer:read()))
      end
    end)
  end)

  describe("misuse of TLS", function()
    it("raises at once, and leaves the stream alone", function()
      local stream, peer = sockets.pair()
      for _, case in ipairs {
        { "needs option 'host'", {} },
        { "is empty", secure.client { ca_file = "" } },
        { "not a name", { host = "" } },
        { "zero byte", secure.client { certificate = "a\0" } },
        { "not a name", { host = "localhost\0.test" } },
        { "not a name", { host = ".test" } },
        { "not a name", { host = "." } },
        { "unknown option 'cafile'", { host = "localhost", cafile = "x" } },
        { "'verify' must be a boolean", { verify = "none" } },
        { "'alpn' must be a list", secure.client { alpn = { "" } } },
        { "'alpn' must be a list", secure.client { alpn = { h2 = "h2" } } },
        { "'certificate' is missing", { server = true } },
        { "'certificate' is missing", secure.client { password = "sesame" } },
        { "needs option 'verify'", secure.server { ca_file = "ca.pem" } },
        { "takes no option 'host'", secure.server { host = "client.test" } },
        { "needs option 'ca_file'", secure.server { verify = true } },
      } do
        assert.matches(case[1], failure_of(tls.wrap, stream, case[2]), 1, true)
      end
      stream:write "plain\n"
      assert.equal("plain", await(peer:read_line()))
    end)

    it("raises for what is not a plain socket, a host or a port", function()
      local file <close> = await(require("evloop.fs").open(secure.dir / "ca.pem"))
      assert.matches("two%-way socket", failure_of(tls.wrap, file, secure.client()))
      assert.matches("stream expected", failure_of(tls.wrap, {}, secure.client()))
      assert.matches("TLS already", failure_of(tls.wrap, secure.pair(), secure.client()))
      assert.matches("stream expected", failure_of(tls.info, 1))
      assert.matches("not a name", failure_of(tls.connect, "", 443))
      assert.matches("the port must", failure_of(tls.connect, "localhost"))
    end)
  end)
end)

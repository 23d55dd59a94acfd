-- Certificates by name, ciphers, revocation lists and resumed sessions.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local secure = require "spec.support.secure"
local sockets = require "spec.support.sockets"
local tls = require "evloop.tls"

local await, expect_error, identity = ev.await, secure.expect_error, secure.identity

local AUTHORITY = "openssl ca -batch -config ca.conf -cert %s.pem -keyfile %s.key %s 2>log"

local function as_authority(name, arguments)
  secure.dir:shell(AUTHORITY:format(name, name, arguments))
end

-- Replaces lists.pem with one in which both authorities have revoked the certificate, if any.
local function publish_lists(revoked)
  secure.dir:put("index", "")
  if revoked then
    as_authority("ca", "-revoke " .. revoked .. ".pem")
  end
  as_authority("ca", "-gencrl -crldays 1 -out new.pem")
  as_authority("intermediate", "-gencrl -crldays 1 >>new.pem")
  assert(os.rename(secure.dir / "new.pem", secure.dir / "lists.pem"))
  return secure.dir / "lists.pem"
end

-- Gives a function that makes a connection to one port, and returns what each end knows of it, or
-- its error.
local function visitor()
  local listener = sockets.own(net.listen())
  return function(client_changes, server_changes)
    local function side(stream, options)
      local _ <close> = stream
      await(tls.wrap(stream, options))
      stream:write "x"
      await(stream:read())
      return tls.info(stream)
    end
    local outcomes = await(ev.await_all_settled {
      ev.spawn(side, sockets.dial(listener), secure.client(client_changes)),
      ev.spawn(side, await(listener:accept()), secure.server(server_changes)),
    })
    return outcomes[1].value, outcomes[2].value
  end
end

local function resumed(client, server)
  assert.equal(client.resumed, server.resumed)
  return client.resumed
end

secure.each_mode(function()
  helpers.each_caller(function(it)
    it("a server picks its certificate by name", function()
      local certificates = { ["A.test"] = identity "leaf", ["*.test"] = identity "unknown" }
      local expected =
        { ["a.TEST"] = "leaf", ["b.test"] = "unknown", ["c.b.test"] = "server", test = "server" }
      for host, name in pairs(expected) do
        local client = secure.pair({ host = host, verify = false }, { certificates = certificates })
        assert.equal("CN=" .. name, tls.info(client).peer_subject)
      end
    end)

    it("a server with no default certificate refuses other names", function()
      local options = { server = true, certificates = { localhost = identity "leaf" } }
      local states = { localhost = "fulfilled", ["a.test"] = "rejected", ["::1"] = "rejected" }
      for host, state in pairs(states) do
        local near, far = sockets.pair()
        local ends = { tls.wrap(near, { host = host, verify = false }), tls.wrap(far, options) }
        await(ev.await_all_settled(ends))
        assert.same({ state, state }, { ends[1]:state(), ends[2]:state() })
      end
    end)

    it("a session is resumed again and again, and keeps both certificates", function()
      local visit, demanding = visitor(), { verify = true, ca_file = secure.dir / "ca.pem" }
      for round = 1, 4 do
        local client, server = visit(identity "client", demanding)
        assert.equal(round > 1, resumed(client, server))
        assert.equal(secure.dir:get "server.pem", client.peer_certificate)
        assert.equal(secure.dir:get "client.pem", server.peer_certificate)
        assert.equal("localhost", server.server_name)
      end
    end)
  end)

  it("a client resumes with no other name, trust or certificate", function()
    local visit = visitor()
    assert.is_false(resumed(visit { verify = false, host = "a.test" }))
    expect_error("tls", "hostname mismatch", (visit { host = "a.test" }))
    assert.is_false(resumed(visit()))
    expect_error("tls", "hostname mismatch", (visit { host = "a.test" }))
    expect_error("tls", "refused", (visit { ca_file = secure.dir / "other-ca.pem" }))
    assert.is_false(resumed(visit(identity "client")))
    assert.is_false(resumed(visit { host = "127.0.0.1" }))
    assert.is_true(resumed(visit()))
  end)

  it("either end can decline to resume", function()
    local visit = visitor()
    for _ = 1, 2 do
      assert.is_false(resumed(visit { resume = false }))
      assert.is_false(resumed(visit(nil, { resume = false })))
    end
  end)

  it("ciphers choose TLS 1.3's suite", function()
    local cipher = "TLS_CHACHA20_POLY1305_SHA256"
    assert.equal(cipher, tls.info((secure.pair(nil, { ciphers = cipher }))).cipher)
    local _, err = secure.attempt({ ciphers = "TLS_AES_128_GCM_SHA256" }, { ciphers = cipher })
    expect_error("tls", "no shared cipher", err)
    for _, unknown in ipairs { "NONESUCH", "TLS_NONESUCH" } do
      local failing = tls.wrap(sockets.pair(), secure.client { ciphers = unknown })
      expect_error("tls", unknown, helpers.failure_of(failing))
    end
  end)

  it("a revocation ends a session that was being resumed", function()
    local visit, checking = visitor(), { crl_file = publish_lists() }
    local demanding =
      { verify = true, ca_file = secure.dir / "ca.pem", crl_file = checking.crl_file }
    assert.is_false(resumed(visit(checking)))
    assert.is_true(resumed(visit(checking)))
    publish_lists "server"
    expect_error("tls", "revoked", (visit(checking)))
    assert.is_false(resumed(visit(identity "client", demanding)))
    assert.is_true(resumed(visit(identity "client", demanding)))
    publish_lists "client"
    expect_error("tls", "revoked", select(2, visit(identity "client", demanding)))
    assert.is_false(resumed(visit(checking, identity "leaf")))
    publish_lists "intermediate"
    expect_error("tls", "revoked", (visit(checking, identity "leaf")))
  end)

  it("revocation lists work with the system's authorities", function()
    local listener <close> = net.listen()
    local serving = listener:serve(function(stream)
      pcall(await, tls.wrap(stream, secure.server()))
    end)
    local source = ([[
      local connecting = require("evloop.tls").connect("127.0.0.1", %d, { crl_file = %q })
      print(select(2, pcall(require("evloop").await, connecting)))
    ]]):format(select(2, listener:address()), publish_lists "server")
    local trust = "SSL_CERT_FILE=" .. secure.dir / "ca.pem"
    local command = { "env", trust, os.getenv "EVLOOP_LUA", "-e", source }
    assert.matches("revoked", await(require("evloop.process").run(command)).stdout)
    listener:close()
    await(serving)
  end)

  it("a file without revocation lists is refused", function()
    local failing = tls.wrap(sockets.pair(), secure.client { crl_file = secure.dir / "ca.pem" })
    expect_error("tls", "revocation lists", helpers.failure_of(failing))
  end)

  it("bad options blame the caller", function()
    local stream = sockets.pair()
    for text, options in pairs {
      ["is for a server"] = secure.client { certificates = {} },
      ["'certificate' is missing"] = { server = true, certificates = {} },
      ["a table for each host name"] = secure.server { certificates = { identity "leaf" } },
      ["unknown option 'cert', in the certificate for a"] = secure.server {
        certificates = { a = { cert = "x" } },
      },
      ["is missing, in the certificate for a"] = secure.server { certificates = { a = {} } },
      ["'min_version' must be"] = secure.client { min_version = "TLSv1.1" },
      ["'ciphers' names none"] = secure.client { ciphers = ":" },
      ["'crl_file' needs option 'verify'"] = secure.server { crl_file = "x" },
    } do
      local err = helpers.failure_of(function()
        tls.wrap(stream, options)
      end)
      assert.matches("options_spec.lua:%d+: .*" .. text, err)
    end
  end)
end)

sockets.in_mode("cooperative", function()
  it("a session ends when a certificate that was verified expires", function()
    secure.dir = require "spec.support.certificates"()
    local _ <close> = secure.dir
    local expiry = os.time() + 2
    local date = os.date("!%Y%m%d%H%M%SZ", expiry)
    secure.dir:put("index", "")
    as_authority("ca", "-in csr -out expired.pem -enddate " .. date)
    local brief, demanding = identity "expired", { verify = true, ca_file = secure.dir / "ca.pem" }
    local visit_brief, visit_as_brief = visitor(), visitor()
    visit_brief(nil, brief)
    visit_as_brief(brief, demanding)
    await(ev.sleep((expiry - os.time()) * 1000 + 20))
    expect_error("tls", "expired", (visit_brief(nil, brief)))
    expect_error("tls", "expired", select(2, visit_as_brief(brief, demanding)))
  end)
end)

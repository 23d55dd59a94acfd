-- LuaSec's API after `install`, in child interpreters.
local certificates = require "spec.support.certificates"
local programs = require "spec.support.programs"
local services = require "spec.support.services"

local MORE_FILES = [[
set -e; exec 2>log
openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=rsa -keyout rsa.key -out rsa.pem
openssl req -new -key server.key -subj /CN=purpose -addext extendedKeyUsage=serverAuth |
  openssl x509 -req -CA ca.pem -CAkey ca.key -copy_extensions copy -out purpose.pem
cp server.key purpose.key
ca="openssl ca -config ca.conf -cert ca.pem -keyfile ca.key"
$ca -gencrl -crldays 2 | cat ca.pem - > none-revoked.pem
$ca -revoke server.pem
$ca -gencrl -crldays 2 | cat ca.pem - > revoked.pem
]]

local PRELUDE = [[
  local ev, dir = require "evloop", %q
  local original = require("ssl").loadcertificate
  local socket = require("evloop.socket").install()
  local ssl = require "ssl"
  local function with(params, changes)
    for name, value in pairs(changes or {}) do params[name] = value end
    return params
  end
  local function as(name, changes)
    return with({ certificate = dir .. name .. ".pem", key = dir .. name .. ".key" }, changes)
  end
  local function serving(name, changes) return with(as(name, { mode = "server" }), changes) end
  local listener = socket.bind("127.0.0.1", 0)
  local port = select(2, listener:getsockname())
  -- Gives both ends, or nil and the client's error, or else the server's.
  local function shake(client_changes, server_changes, name, ...)
    local trusting = with({ mode = "client", cafile = dir .. "ca.pem" }, client_changes)
    local client = assert(ssl.wrap(socket.connect("127.0.0.1", port), trusting))
    local server = assert(ssl.wrap(listener:accept(), serving("server", server_changes)))
    if name then assert(client:sni(name)) end
    if ... then assert(server:sni(...)) end
    local other = ev.spawn(function() return select(2, server:dohandshake()) end)
    local _, err = client:dohandshake()
    local server_err = ev.await(other)
    if err or server_err then return nil, err or server_err end
    return client, server
  end
  local function refused(text, client, err)
    assert(not client and err:find(text, 1, true), tostring(err))
  end
  local function name_of(secured) return secured:getpeercertificate():subject()[1].value end
]]

describe("LuaSec's API, #unix #luasocket", function()
  local dir

  setup(function()
    dir = certificates()
    dir:put("more.sh", MORE_FILES)
    dir:shell "sh more.sh"
  end)

  teardown(function()
    local _ <close> = dir
  end)

  local function run(source)
    local program = "%s ev.run(function() %s end)"
    return services.output_of(nil, program:format(PRELUDE:format(dir.path .. "/"), source))
  end

  it("closes a socket that is dropped after its handshake has timed out", function()
    local output = run [[
      local silent = socket.connect("127.0.0.1", port)
      ev.await(ev.spawn(function()
        local server = assert(ssl.wrap(listener:accept(), serving "server"))
        server:settimeout(0.01)
        print(server:dohandshake())
      end))
      silent:settimeout(0.01)
      local err
      for _ = 1, 1000 do
        collectgarbage()
        err = select(2, silent:receive())
        if err ~= "timeout" then break end
      end
      print(err)
    ]]
    assert.equal("false wantread\nclosed\n", output)
  end)

  it("says nothing of a handshake that is left at the end of the script", function()
    local _, stderr = programs.output(PRELUDE:format(dir.path .. "/") .. [[
      local client = assert(ssl.wrap(socket.connect("127.0.0.1", port), { mode = "client" }))
      client:settimeout(0)
      assert(not client:dohandshake())]])
    assert.equal("", stderr)
  end)

  it("keeps to the versions, ciphers and curves that are asked for", function()
    local output = run [[
      local old = { protocol = "tlsv1_2" }
      print(shake(old):info "protocol", shake(nil, { options = "no_tlsv1_3" }):info "protocol")
      refused("version", shake({ protocol = "tlsv1_3" }, old))
      refused("version", shake({ options = { "all", "no_sslv2", "no_tlsv1_2" } }, old))
      print(shake({ ciphers = "ECDHE+CHACHA20" }, old):info "cipher")
      print(shake({ ciphersuites = "TLS_AES_128_GCM_SHA256" }):info "cipher")
      refused("handshake failure", shake({ curve = "secp384r1" }, { curveslist = "X25519" }))
      local both = { certificate = false, key = false, certificates = { as "server", as "rsa" } }
      for _, ciphers in ipairs { "aECDSA", "aRSA" } do
        print(name_of(shake({ verify = "none", protocol = "tlsv1_2", ciphers = ciphers }, both)))
      end
    ]]
    local ciphers = "ECDHE-ECDSA-CHACHA20-POLY1305\nTLS_AES_128_GCM_SHA256\n"
    assert.equal("TLSv1.2 TLSv1.2\n" .. ciphers .. "server\nrsa\n", output)
  end)

  it("refuses what it cannot honour", function()
    local output = run [[
      for text, changes in pairs {
        ["invalid protocol (tlsv1)"] = { protocol = "tlsv1" },
        ["invalid option (no_such)"] = { options = { "all", "no_such" } },
        ["invalid verify option (ocsp)"] = { verifyext = "ocsp" },
        ["only with verify"] = { verify = "none", verifyext = "crl_check" },
        ["cannot use the ciphers NOSUCH"] = { ciphers = "NOSUCH" },
        ["cannot use the ciphers aNULL"] = { ciphers = "aNULL:@SECLEVEL=0" },
        ["cannot use the curves"] = { curve = "round" },
        ["invalid depth"] = { depth = -1 },
        ["invalid alpn"] = { alpn = print },
        ["unsupported parameter (dane)"] = { dane = true },
        ["unsupported parameter (ca_file)"] = { ca_file = "x" },
        ["absent.pem"] = as "absent",
      } do
        refused(text, ssl.newcontext(with({ mode = "client" }, changes)))
      end
      print(require("ssl.https").request { url = "https://127.0.0.1:" .. port, dane = true })
    ]]
    assert.equal("nil unsupported parameter (dane) nil nil\n", output)
  end)

  it("verifies as verifyext says", function()
    local output = run [[
      for _, flag in ipairs { "crl_check", "crl_check_chain" } do
        assert(shake { verifyext = flag, cafile = dir .. "none-revoked.pem" })
        refused("revoked", shake { verifyext = flag, cafile = dir .. "revoked.pem" })
        refused("CRL", shake { verifyext = flag })
      end
      local lenient = { verifyext = { "lsec_continue" } }
      print(shake(lenient):getpeerverification())
      print(shake(lenient, as "expired"):getpeerverification())
      print(shake(lenient, nil, "other.test"):getpeerverification())
      local demanding = { verify = "peer", cafile = dir .. "ca.pem" }
      refused("purpose", shake(as "purpose", demanding))
      demanding.verifyext = "lsec_ignore_purpose"
      print(name_of(select(2, shake(as "purpose", demanding))))
      assert(shake({ depth = 1 }, as "leaf"))
      refused("too long", shake({ depth = 0 }, as "leaf"))
    ]]
    assert.equal("true\nfalse certificate has expired\nfalse hostname mismatch\npurpose\n", output)
  end)

  it("gives the peer's certificates as LuaSec reads them, and channel bindings", function()
    local output = run [[
      local function describe(certificate)
        local subject, issuer = certificate:subject()[1], certificate:issuer()[1]
        return table.concat({
          certificate:pem(), certificate:getsignaturename(), certificate:serial(),
          certificate:digest(), certificate:digest "sha256", certificate:notbefore(),
          certificate:notafter(), subject.oid, subject.name, subject.value, issuer.value,
          certificate:pubkey()
        }, " ")
      end
      for _, name in ipairs { "server", "rsa" } do
        local pem = io.open(dir .. name .. ".pem"):read "a"
        local theirs = describe(original(pem))
        local ours = describe(shake({ verify = "none" }, as(name)):getpeercertificate())
        assert(ours == theirs and describe(ssl.loadcertificate(pem)) == theirs, ours .. theirs)
      end
      local demanding = as("leaf", { verify = "peer", cafile = dir .. "ca.pem" })
      local client, server = shake(as("leaf", { protocol = "tlsv1_2" }), demanding)
      for _, secured in ipairs { client, server } do
        local chain = secured:getpeerchain()
        print(#chain, name_of(secured), chain[2]:subject()[1].value, secured:getpeercertificate(3))
      end
      print(#client:getfinished(), client:getfinished() == server:getpeerfinished(),
        client:getfinished() == client:getpeerfinished())
      local material = client:exportkeyingmaterial("EXPORTER-Channel-Binding", 32, "")
      print(#material, material == server:exportkeyingmaterial("EXPORTER-Channel-Binding", 32, ""))
      client:close()
      print(client:getpeercertificate())
      print(select(2, shake()):getpeercertificate(), ssl.loadcertificate "junk")
    ]]
    local chains = ("2 leaf intermediate nil\n"):rep(2)
    assert.equal(chains .. "12 true false\n32 true\nnil closed\nnil nil\n", output)
  end)

  it("lets a server choose its certificate by name", function()
    local output = run [[
      local any, names = { verify = "none" }, { ["A.test"] = ssl.newcontext(serving "rsa") }
      print(name_of(shake(any, nil, "a.TEST", names, true)), name_of(shake(any, nil, "a", names)))
      print(name_of(shake(any, nil, nil, names, true)))
      refused("unrecognized name", shake(any, nil, "a.test.b", names, true))
      local demanding = { verify = "peer", cafile = dir .. "ca.pem" }
      refused("did not return a certificate", shake(any, demanding, "a.test", names))
      print(name_of(select(2, shake(as("client", any), demanding, "a.test", names))))
      names.b = ssl.newcontext(serving("rsa", demanding))
      refused("b differs from the socket's in 'verify'", pcall(shake, any, nil, "b", names))
    ]]
    assert.equal("rsa server\nserver\nclient\n", output)
  end)

  it("keeps credentials and certificates from another origin after a redirect", function()
    local output = run [[
      local http, https = require "socket.http", require "ssl.https"
      local other = socket.bind("127.0.0.1", 0)
      local function url(host, server)
        return ("https://%s:%d/"):format(host, (select(2, server:getsockname())))
      end
      local home = url("localhost", listener)
      local function answer(server, location)
        local params = serving("server", { verify = "peer", cafile = dir .. "ca.pem" })
        local peer <close> = ssl.wrap(server:accept(), params)
        if not peer:dohandshake() then return "no certificate" end
        local reply = location and "302 Found\r\nLocation: " .. location or "204 No Content"
        repeat until peer:receive() == ""
        peer:send("HTTP/1.1 " .. reply .. "\r\n\r\n")
        return name_of(peer)
      end
      local identity = as("client", { cafile = dir .. "ca.pem" })
      for _, send in ipairs {
        function() return http.request(with({ url = home }, identity)) end,
        function() return https.request(with({ url = home }, identity)) end,
        function()
          return http.request { url = home, scheme = "https", create = https.tcp(identity) }
        end,
      } do
        for server, away in pairs {
          [listener] = url("127.0.0.1", listener), [other] = url("localhost", other),
        } do
          local request = ev.spawn(send)
          print(answer(listener, home), answer(listener, away), answer(server))
          ev.await(request)
        end
      end
      local headers = { Authorization = "secret", cookie = "secret", accept = "kept" }
      local first, second = ("http://127.0.0.1:%d/"):format(port), url("127.0.0.1", other)
      local request = ev.spawn(http.request, { url = first, headers = headers })
      for _, hop in ipairs {
        { listener, "302 A\r\nLocation: /again" },
        { listener, "302 A\r\nLocation: " .. second:gsub("https", "http") },
        { other, "302 A\r\nLocation: " .. first },
        { listener, "204 No Content" },
      } do
        local peer <close>, head = hop[1]:accept(), ""
        repeat local line = peer:receive(); head = head .. line until line == ""
        peer:send("HTTP/1.1 " .. hop[2] .. "\r\n\r\n")
        print(select(2, head:gsub("secret", "")), head:match "kept")
      end
      print(ev.await(request), headers.cookie)
    ]]
    local plain = "2 kept\n2 kept\n0 kept\n0 kept\n1 secret\n"
    assert.equal(("client client no certificate\n"):rep(6) .. plain, output)
  end)
end)

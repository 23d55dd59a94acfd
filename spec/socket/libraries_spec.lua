-- LuaSocket's libraries after `install`, in child interpreters, against nginx and Redis.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local process = require "evloop.process"
local services = require "spec.support.services"

-- Debian keeps lua-redis only among the modules of earlier versions.
local PRELUDE = [[
  package.path = package.path .. ";/usr/share/lua/5.3/?.lua"
  local ev = require "evloop"
  local dir, redis_port, redis_path = %q, %d, %q
  local port, secure_port = %d, %d
  local plain, secure = "http://127.0.0.1:" .. port, "https://localhost:" .. secure_port
  local ca = dir .. "/ca.pem"
]]

local INSTALL = [[
  local socket = require("evloop.socket").install()
  local http, https, ltn12 = require "socket.http", require "ssl.https", require "ltn12"
  local redis = require "redis"
  local function get(request, library)
    local body = {}
    request.sink = ltn12.sink.table(body)
    local ok, code, headers = (library or http).request(request)
    return ok and table.concat(body), code, headers
  end
]]

describe("after socket.install(), #unix #luasocket", function()
  local nginx, redis

  setup(function()
    nginx = services.nginx()
    redis = services.redis()
  end)

  teardown(function()
    local _ <close> = nginx
    local _ <close> = redis
  end)

  helpers.each_mode(function(mode)
    local function run(source, before)
      local prelude = PRELUDE:format(
        nginx.dir.path,
        redis.port,
        redis.dir / "socket",
        nginx.port,
        nginx.secure_port
      )
      local program = "%s %s %s ev.run(function() %s end)"
      return services.output_of(mode, program:format(prelude, before or "", INSTALL, source))
    end

    it("socket.http gets, follows, puts and reads chunks, over http and https", function()
      local output = run [[
        print((http.request(plain .. "/moved")), select(2, get { url = plain .. "/none" }) + 0)
        local large = io.open(dir .. "/large"):read "a"
        for _, base in ipairs { plain, secure } do
          local body, code, headers = get { url = base .. "/chunked", cafile = ca }
          print(body == large, code, headers["transfer-encoding"])
          local url, source = base .. "/put/file", ltn12.source.string(large)
          code = select(2, get { url = url, method = "PUT", source = source, cafile = ca })
          print(code // 100, get { url = url, cafile = ca } == large)
        end
      ]]
      assert.equal("hello over http 404\n" .. ("true 200 chunked\n2 true\n"):rep(2), output)
    end)

    it("https verifies the server, unless the caller says otherwise", function()
      local output = run [[
        for _, library in ipairs { http, https } do
          print(library.request(secure .. "/hello"))
          print(get({ url = secure .. "/hello", cafile = dir .. "/other-ca.pem" }, library) or nil)
          print((get({ url = secure .. "/hello", cafile = ca }, library)))
          print((get({ url = secure .. "/hello", verify = "none" }, library)))
        end
      ]]
      local once = "nil [^\n]*certificate[^\n]*\nnil\nhello over https\nhello over https\n"
      assert.matches("^" .. once:rep(2) .. "$", output)
    end)

    local FOLLOW = [[
      local function follow(params)
        local function at(url, request)
          request.url, request.cafile, request.verify = url, params.cafile, params.verify
          return request
        end
        print(
          (get(at(plain .. "/twice", {}))),
          (get(at(secure .. "/twice", { headers = shared_headers }))),
          (get(at(secure .. "/twice", {}), https)),
          (get { url = secure .. "/twice", create = https.tcp(params) })
        )
      end
    ]]

    it("a request keeps its TLS parameters over redirects, and to itself", function()
      local source = "local shared_headers = {}"
        .. FOLLOW
        .. [[
        follow { cafile = ca }
        follow { verify = "none" }
        follow {}
      ]]
      local expected = ("hello over https"):rep(4, " ") .. "\n"
      for _, before in ipairs { "", 'require "socket.http"', INSTALL } do
        assert.equal(expected:rep(2) .. "nil nil nil nil\n", run(source, before))
      end
    end)

    it("a redirect does not bring back the system's authorities", function()
      local program = [[
        require("evloop.socket").install()
        local url, cafile = "http://127.0.0.1:%d/secured", %q
        print(require("socket.http").request { url = url, cafile = cafile })
        print((require("socket.http").request { url = url }))
      ]]
      local source = program:format(nginx.port, nginx.dir / "other-ca.pem")
      local env = { SSL_CERT_FILE = nginx.dir / "ca.pem" }
      local result =
        ev.await(process.run { os.getenv "EVLOOP_LUA" or "lua5.4", "-e", source, env = env })
      assert.matches("^nil\t[^\n]*certificate[^\n]*\n1\n$", result.stdout)
    end)

    it("socket.http works in a job on a thread", function()
      local output = run [[
        local pool <close> = require("evloop.worker").pool(1)
        print(ev.await(pool:work(function()
          require("evloop.socket").install()
          local _, code = require("socket.http").request { url = plain .. "/twice", cafile = ca }
          return code
        end)))
      ]]
      assert.equal("200\n", output)
    end)

    it("ssl.wrap serves and connects, checks the name, and drops buffered plain text", function()
      local output = run [[
        local ssl, server = require "ssl", socket.bind("127.0.0.1", 0)
        local identity = { certificate = dir .. "/server.pem", key = dir .. "/server.key" }
        local context = ssl.newcontext { mode = "server", certificates = { identity }, alpn = "x" }
        for _, name in ipairs { "localhost", "other.test" } do
          local serving = ev.spawn(function()
            local peer = server:accept()
            peer:send "go\ninjected\n"
            socket.select { peer }
            local secured <close> = ssl.wrap(peer, context)
            return secured:dohandshake() and secured:send(secured:receive():upper() .. "\n")
          end)
          local client = socket.connect("127.0.0.1", (select(2, server:getsockname())))
          client:receive()
          local secured <close> = ssl.wrap(client, { mode = "client", cafile = ca, alpn = "x" })
          secured:sni(name)
          secured:settimeout(0)
          local ok, err = secured:dohandshake()
          while err == "wantread" do
            socket.select { secured }
            ok, err = secured:dohandshake()
          end
          print(ok, err and err:match "mismatch", secured:getalpn(), secured:receive())
          secured:settimeout(30)
          secured:send "secret\n"
          print((secured:receive()))
          ev.await(serving)
        end
      ]]
      assert.equal(
        "true nil x nil wantread \nSECRET\nfalse mismatch nil nil closed \nnil\n",
        output
      )
    end)

    it("lua-redis runs pipelines, transactions and pub/sub beside HTTP requests", function()
      local output = run [[
        local function connect() return redis.connect("127.0.0.1", redis_port) end
        local client = redis.connect { scheme = "unix", path = redis_path }
        client:flushall()
        local subscribed = ev.promise()
        local subscriber = ev.spawn(function()
          local heard = 0
          for message, abort in connect():pubsub { subscribe = "done" } do
            subscribed:resolve()
            heard = heard + (message.kind == "message" and 1 or 0)
            if heard == 10 and message.kind == "message" then abort() end
          end
          return heard
        end)
        local blocked = ev.spawn(function() return connect():blpop("last", 0)[2] end)
        ev.await(subscribed)
        ev.await(ev.map({ 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 }, function(n)
          local own = connect()
          local replies = own:pipeline(function(p)
            for member = 1, 100 do p:hsetnx("hash", n .. ":" .. member, "value") end
            p:hlen "hash"
          end)
          assert(replies[100] == true and replies[101] >= 100)
          own:transaction({ watch = "sum", cas = true, retry = 100 }, function(t)
            local sum = t:get "sum" or 0
            assert(get { url = (n % 2 == 0 and plain or secure) .. "/hello", cafile = ca })
            t:multi()
            t:set("sum", sum + n)
          end)
          own:publish("done", n)
          own:quit()
        end))
        client:rpush("last", "word")
        print(client:hlen "hash", client:get "sum", ev.await(subscriber), ev.await(blocked))
      ]]
      assert.equal("1000 55 10 word\n", output)
    end)

    it("a request that is cancelled closes its connection", function()
      local output = run [[
        local server = socket.bind("127.0.0.1", 0)
        for _, scheme in ipairs { "http", "https" } do
          local url = ("%s://127.0.0.1:%d/"):format(scheme, (select(2, server:getsockname())))
          local request, peer = ev.spawn(http.request, url), server:accept()
          peer:receive(1)
          request:cancel()
          print(select(2, pcall(ev.await, request)).code, (select(2, peer:receive(1 << 20))))
        end
      ]]
      assert.equal(("cancelled closed\n"):rep(2), output)
    end)

    it("a socket.http that is too old is refused by name", function()
      local before = 'package.preload["socket.http"] = function() return { request = print } end'
      local source = before .. ' require("evloop.socket").install() '
      local output = services.output_of(mode, source .. 'print(pcall(require, "socket.http"))')
      assert.matches("^false.*LuaSocket 3%.1 or later", output)
    end)

    it("modules that were loaded before stop blocking, and verify", function()
      local before = [[
        local old = { http = require "socket.http", https = require "ssl.https" }
        old.socket, old.unix = require "socket", require "socket.unix"
        local foreign = old.socket.udp()
      ]]
      local output = run(
        [[
          local server = old.socket.bind("127.0.0.1", 0)
          local url = ("http://127.0.0.1:%d/"):format((select(2, server:getsockname())))
          local request, peer = ev.spawn(old.http.request, url), server:accept()
          repeat until peer:receive() == ""
          peer:send "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
          print((ev.await(request)))
          server:close()
          print(old.http.request(url))
          print((old.https.request(secure)), (old.http.request(secure)), type(old.unix()))
          local generators = ev.coroutine
          print(coroutine == generators, require "coroutine" == generators, socket == old.socket)
          foreign:setsockname("127.0.0.1", 0)
          local selecting = ev.spawn(socket.select, { foreign })
          socket.udp():sendto("x", foreign:getsockname())
          print(ev.await(selecting)[1] == foreign)
        ]],
        before
      )
      assert.equal("hi\nnil connection refused\nnil nil table\ntrue true true\ntrue\n", output)
    end)
  end)
end)

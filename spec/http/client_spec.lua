-- The client against servers that say exactly what a spec tells them to.
local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local http_core = require "evloop.http_core"
local net = require "evloop.net"
local programs = require "spec.support.programs"
local sockets = require "spec.support.sockets"

local await, failure_of = ev.await, helpers.failure_of

local function reply(status, body, lines)
  return ("HTTP/1.1 %d X\r\n%sContent-Length: %d\r\n\r\n%s"):format(
    status,
    lines or "",
    #body,
    body
  )
end

local OK = reply(200, "ok")
local CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

local function moved(status, location)
  return reply(status, "", "Location: " .. location .. "\r\n")
end

local function read_body(stream, head)
  local length = head:find "Transfer%-Encoding: chunked" and "chunked"
    or tonumber(head:match "Content%-Length: (%d+)" or 0)
  local body <close> = http_core.open_body(stream, length)
  return await(body:read_all())
end

local function until_true(condition)
  local deadline = ev.now() + 30000
  while not condition() do
    assert(ev.now() < deadline, "it did not happen")
    await(ev.sleep(1))
  end
end

sockets.each_mode(function(mode)
  local client, servers

  -- Each request takes the next answer, and the last one serves the rest. A string is sent once the
  -- body has come. A function gets the stream and the head, and may return true to close.
  local function mock(...)
    local answers, listener = { ... }, net.listen()
    local server = { heads = {}, bodies = {}, connections = 0, open = 0 }
    server.url = ("http://%s:%d"):format(listener:address())
    local function converse(stream)
      for head in ev.each(stream, "read_until", "\r\n\r\n") do
        local count = #server.heads + 1
        local answer = answers[count] or answers[#answers]
        server.heads[count] = head .. "\r\n"
        if type(answer) == "string" then
          server.bodies[count] = read_body(stream, head)
          stream:write(answer)
        elseif answer(stream, head) then
          return
        end
      end
    end
    servers[#servers + 1] = listener:serve(function(stream)
      ev.exclusive(function()
        server.connections, server.open = server.connections + 1, server.open + 1
      end)
      local _, err = pcall(converse, stream)
      await(stream:close():catch(tostring))
      server.open = server.open - 1
      assert(type(err) ~= "string", err)
    end)
    return server
  end

  local function closing(text)
    return function(stream)
      stream:write(text)
      return true
    end
  end

  local function stalling(text)
    return function(stream)
      stream:write(text)
      await(ev.promise())
    end
  end

  local function get(request)
    return await(client:request(request))
  end

  local function until_closed(server)
    until_true(function()
      return server.connections > 0 and server.open == 0
    end)
  end

  before_each(function()
    client, servers = http.client { proxy = false }, {}
  end)

  after_each(function()
    client:close()
    for _, serving in ipairs(servers) do
      serving:cancel()
      pcall(await, serving)
    end
  end)

  describe("a request", function()
    it("has an encoded target, the URL's credentials and the usual headers", function()
      local server = mock(OK)
      local place = server.url:sub(8)
      local response = get("HTTP://me:p%40ss@" .. place .. "/a b/é?x=ü#part")
      assert.equal(server.url .. "/a%20b/%C3%A9?x=%C3%BC", response.url)
      assert.equal(
        ("GET /a%%20b/%%C3%%A9?x=%%C3%%BC HTTP/1.1\r\nHost: %s\r\n"):format(place)
          .. "Authorization: Basic bWU6cEBzcw==\r\nUser-Agent: evloop\r\nAccept-Encoding: gzip\r\n",
        server.heads[1]
      )
      assert.equal(server.url .. "/b", get("HTTP://me:p%40ss@" .. place .. "/b").url)
      get { url = server.url .. "?a=1", query = { b = "x y" }, method = "post" }
      assert.matches("^POST /%?a=1&b=x%%20y .*Content%-Length: 0", server.heads[3])
      assert.is_nil(server.heads[3]:find "Authorization")
      assert.equal(1, server.connections)
    end)

    it("for a URL alone is the same on a kept connection as on a new one", function()
      for _, headers in ipairs { {}, { Host = "a.test", Range = "r" } } do
        local server = mock(OK, OK, OK, moved(302, "/b"), OK, closing "", OK)
        local own <close> = http.client { proxy = false, headers = headers }
        await(own:request("http://me:secret@" .. server.url:sub(8)))
        local first = await(own:request(server.url))
        assert.same(first, await(own:request(server.url)))
        assert.equal(server.heads[2], server.heads[3])
        assert.is_nil(server.heads[3]:find "Authorization")
        assert.equal(server.url .. "/b", await(own:request(server.url .. "/a")).url)
        assert.equal("ok", await(own:request(server.url)).body)
        assert.equal(2, server.connections)
      end
    end)

    it("has headers in any case, which replace the client's and its own", function()
      local server = mock(OK)
      local own <close> = http.client { proxy = false, headers = { ["X-A"] = 1, ["x-b"] = 2 } }
      local headers = { ["x-a"] = { 3, 4 }, HOST = "a.test", ["USER-agent"] = "u", Range = "r" }
      headers["Transfer-Encoding"], headers.Upgrade = "chunked", "h2c"
      await(own:request { url = server.url, headers = headers })
      local lines = {}
      for line in server.heads[1]:gmatch "\n([^\r]+)" do
        lines[#lines + 1] = line
      end
      table.sort(lines)
      local expected = { "HOST: a.test", "Range: r", "USER-agent: u", "x-a: 3", "x-a: 4", "x-b: 2" }
      assert.same(expected, lines)
    end)

    it("refuses options after the URL, but not the key that map passes", function()
      local server = mock(OK)
      local err = failure_of(function()
        http.request(server.url, { method = "POST" })
      end)
      assert.matches("client_spec.lua:%d+: .*one table of options", err)
      local responses = await(ev.map({ server.url }, function(...)
        return client:request(...)
      end))
      assert.equal(200, responses[1].status)
    end)

    it("raises at the caller's line for what cannot be sent", function()
      local server = mock(OK)
      for cause, request in pairs {
        ["URL has a line break"] = { url = server.url .. "/\r\nX: y" },
        ["method has a line break"] = { method = "GET\r\n" },
        ["not a valid method"] = { method = "GET /" },
        ["CONNECT"] = { method = "connect" },
        ["in its name"] = { headers = { ["a\n"] = "b" } },
        ["in its value"] = { headers = { a = "b\r\nc: d" } },
        ["proxy's URL"] = { headers = { ["Proxy-Authorization"] = "x" } },
        ["has 1 bytes"] = { headers = { ["content-length"] = 2 }, body = "x" },
        ["authorization too"] = { url = "http://a@localhost", headers = { Authorization = "x" } },
        ["a scheme"] = { url = "count" },
        ["evloop.websocket"] = { url = "ws://localhost" },
        ["'heders'"] = { heders = {} },
        ["'body'"] = { body = io.stdout },
        ["'timeout'"] = { timeout = 0 / 0 },
        ["'redirects'"] = { redirects = -1 },
        ["'max_body'"] = { max_body = 0.5 },
        ["'cafile'"] = { tls = { cafile = "x" } },
        ["must begin with http://"] = { proxy = "https://localhost" },
        ["field 'a'"] = { query = { a = print } },
      } do
        request.url = request.url or server.url
        local err = failure_of(function()
          client:request(request)
        end)
        assert.matches("client_spec.lua:%d+: bad argument to 'request'", err)
        assert.matches(cause, err, 1, true)
        assert.is_nil(err:find "%(.*%.lua:%d", err)
      end
      assert.equal(0, server.connections)
    end)

    it("sends a string, a stream or what a function writes, in chunks or counted", function()
      local server = mock(OK)
      local dir <close> = folder()
      local text = ("0123456789"):rep(30000)
      local path = dir:put("file", text)
      local function write(out)
        await(out:write(text:sub(1, 5)))
        await(ev.sleep(1))
        await(out:write(text:sub(6)))
      end
      for _, headers in ipairs { {}, { ["Content-Length"] = #text } } do
        local file = await(fs.open(path))
        for _, body in ipairs { text, file, write } do
          assert.equal("ok", get({ url = server.url, body = body, headers = headers }).body)
          assert.is_true(text == server.bodies[#server.heads])
          local chunked = server.heads[#server.heads]:find "^POST.*chunked" ~= nil
          assert.equal(body ~= text and not next(headers), chunked)
        end
        assert.equal("closed", failure_of(file:read()).code)
      end
      assert.equal(1, server.connections)
    end)

    it("fails as its body does, and the server never takes that for whole", function()
      local server, problem = mock(OK), { code = "mine" }
      local function fail(out)
        await(out:write "a part")
        await(ev.sleep(5))
        error(problem)
      end
      local function short(out)
        out:write "abc"
      end
      assert.equal(problem, failure_of(client:request { url = server.url, body = fail }))
      for _, body in ipairs { short, sockets.holding "abc" } do
        local request = { url = server.url, body = body, headers = { ["content-length"] = 4 } }
        assert.matches("3.*4", failure_of(client:request(request)).message)
      end
      until_closed(server)
      assert.same({}, server.bodies)
    end)

    it("gets a refusal that comes before its body is sent, and stops sending", function()
      local stopped = 0
      local function endless(out)
        local _ <close> = helpers.on_close(function()
          stopped = stopped + 1
        end)
        while true do
          await(out:write(("x"):rep(65536)))
        end
      end
      for _, answer in ipairs { stalling(reply(413, "no")), closing(reply(413, "no")) } do
        for _, body in ipairs { sockets.FLOOD, endless } do
          local response = get { url = mock(answer).url, body = body }
          assert.same({ 413, "no" }, { response.status, response.body })
        end
      end
      until_true(function()
        return stopped == 2
      end)
    end)

    it("goes on sending after an early success", function()
      local size = ev.promise()
      local server = mock(function(stream, head)
        stream:write(OK)
        await(ev.sleep(20))
        size:resolve(#read_body(stream, head))
      end)
      assert.equal("ok", get({ url = server.url, body = sockets.FLOOD }).body)
      assert.equal(#sockets.FLOOD, await(size))
    end)

    it("closes its connection and stops its body when it is cancelled", function()
      local server, stopped = mock(OK), ev.promise()
      local request = client:request {
        url = server.url,
        body = function()
          stopped:resolve(select(2, pcall(await, ev.promise())))
        end,
      }
      until_true(function()
        return server.heads[1]
      end)
      request:cancel()
      assert.equal("cancelled", failure_of(request).code)
      assert.equal("cancelled", await(stopped).code)
      until_closed(server)
    end)

    it("times out wherever it makes no progress", function()
      local unread = sockets.own(net.listen())
      for _, request in ipairs {
        { url = mock(stalling "").url },
        { url = mock(stalling "HTTP/1.1 200").url },
        { url = mock(stalling(OK:sub(1, -2))).url },
        { url = mock(stalling(CHUNKED .. "1\r\nx")).url },
        { url = mock(stalling "").url, body = sockets.FLOOD },
        { url = ("https://%s:%d"):format(unread:address()), tls = { verify = false } },
      } do
        local start = ev.now()
        request.timeout = 40
        local err = failure_of(client:request(request))
        assert.equal("timeout", err.code)
        assert.matches(request.url, err.message, 1, true)
        assert.is_true(ev.now() - start >= 40)
      end
    end)

    it("does not time out while bytes trickle in", function()
      local server = mock(function(stream)
        for byte in (CHUNKED .. "2\r\nok\r\n0\r\n\r\n"):gmatch "." do
          stream:write(byte)
          await(ev.sleep(1))
        end
      end)
      -- The server's sleeps are due before the limit, however late the loop is.
      assert.equal("ok", get({ url = server.url, timeout = 40 }).body)
    end)
  end)

  describe("a response", function()
    it("has its headers in lower case, and cookies apart", function()
      local lines = "Set-Cookie: a=1, b\r\nX-A: 1\r\nset-cookie: c=2\r\nx-a: 2\r\n"
      local server =
        mock("HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103 A\r\nB: c\r\n\r\n" .. reply(404, "no", lines))
      assert.same({
        status = 404,
        headers = {
          ["set-cookie"] = { "a=1, b", "c=2" },
          ["x-a"] = "1, 2",
          ["content-length"] = "2",
        },
        body = "no",
        url = server.url .. "/",
      }, get(server.url))
    end)

    it("may end with its connection", function()
      local server = mock(closing "HTTP/1.0 200 OK\n\nall of it")
      assert.equal("all of it", get(server.url).body)
      assert.equal("all of it", get(server.url).body)
    end)

    it("is an error if it is cut short, malformed or too long", function()
      for text, code in pairs {
        [""] = "eof",
        ["HTTP/1.1 200 OK\r\n"] = "eof",
        [OK:sub(1, -2)] = "eof",
        [CHUNKED .. "2\r\nok\r\n"] = "eof",
        ["SSH-2.0\r\n"] = "protocol",
        [CHUNKED .. "x\r\n"] = "protocol",
        [reply(200, "ok", "Content-Length: 3\r\n")] = "protocol",
        [reply(200, "plain", "Content-Encoding: gzip\r\n")] = "protocol",
        [reply(302, "", "Location: /a\r\nlocation: /b\r\n")] = "protocol",
        ["HTTP/1.1 101 X\r\n\r\n"] = "protocol",
        [reply(200, "123456")] = "limit",
        [CHUNKED .. "3\r\n123\r\n3\r\n456\r\n0\r\n\r\n"] = "limit",
        ["HTTP/1.0 200 OK\r\n\r\n123456"] = "limit",
      } do
        local server = mock(closing(text))
        local err = failure_of(client:request { url = server.url .. "/?secret", max_body = 5 })
        assert.same({ code, server.url .. "/?secret" }, { err.code, err.url }, text)
        assert.is_nil(err.message:find "secret")
      end
    end)
  end)

  describe("a streamed body", function()
    local function open(server, timeout)
      return get({ url = server.url, stream = true, timeout = timeout }).body
    end

    it("gives its connection back at its end, and not before", function()
      local server = mock(OK)
      local first <close> = open(server)
      local other <close> = open(server)
      assert.equal(2, server.connections)
      assert.equal("ok", await(first:read_all()))
      assert.equal("ok", get(server.url).body)
      assert.equal("ok", await(other:read_all()))
      assert.is_nil(await(first:read()))
      assert.equal(2, server.connections)
    end)

    it("closes its connection at its end if the client has been closed", function()
      local ended = ev.promise()
      local server = mock(function(stream)
        stream:write(OK)
        ended:resolve(stream:read())
        await(ended)
      end)
      local body <close> = open(server)
      client:close()
      assert.equal("ok", await(body:read_all()))
      assert.is_nil(await(ev.timeout(ended, 20000))) -- an idle one would stay for 30 s
    end)

    it("closes its connection if it is closed or dropped unread", function()
      local server = mock(CHUNKED)
      open(server):close()
      until_closed(server)
      await(ev.spawn(function()
        open(server)
      end))
      until_true(function()
        collectgarbage()
        return server.open == 0
      end)
      assert.equal(2, server.connections)
    end)

    it("times out only while it is being read", function()
      local go = ev.promise()
      local server = mock(function(stream)
        stream:write(CHUNKED)
        await(go)
        stream:write "1\r\nx\r\n"
      end)
      local body <close> = open(server, 40)
      await(ev.sleep(80))
      go:resolve()
      assert.equal("x", await(body:read()))
      assert.equal("timeout", failure_of(body:read()).code)
    end)

    it("cancels a body function that is waiting, at its close or its end", function()
      for answer, method in pairs { [CHUNKED] = "close", [OK] = "read_all" } do
        local server, stopped = mock(stalling(answer)), ev.promise()
        local function idle()
          stopped:resolve(select(2, pcall(await, ev.promise())))
        end
        local body <close> = get({ url = server.url, body = idle, stream = true }).body
        await(ev.sleep(5))
        assert.equal("pending", stopped:state())
        await(body[method](body))
        assert.equal("cancelled", await(ev.timeout(stopped, 30000)).code)
      end
    end)

    it("can be read while the request's body is being sent, whose failure is reported", function()
      local reports <close> = helpers.collect_reports()
      local heard = ev.promise()
      local server = mock(function(stream)
        stream:write(CHUNKED)
        await(stream:pipe_to(stream))
      end)
      local function talk(out)
        out:write "ping"
        await(heard)
        error("gone", 0)
      end
      local body <close> = get({ url = server.url, body = talk, stream = true }).body
      assert.equal("ping", await(body:read_exactly(4)))
      heard:resolve()
      assert.equal("closed", failure_of(body:read()).code)
      servers[1]:cancel()
      ev.run()
      assert.same({ 1, "gone" }, { #reports, reports[1].err })
    end)
  end)

  describe("a redirect", function()
    it("keeps or drops the method and the body, by its status", function()
      for _, case in ipairs {
        { 301, "POST", "GET" },
        { 302, "POST", "GET" },
        { 302, "PUT", "PUT" },
        { 303, "PUT", "GET" },
        { 307, "POST", "POST" },
        { 308, "POST", "POST" },
      } do
        local server, kept = mock(moved(case[1], "../é x?q#part"), OK), case[3] ~= "GET"
        local headers = { ["Content-Type"] = "a/b", ["Content-Length"] = 1 }
        headers["Content-Disposition"] = "inline"
        local response =
          get { url = server.url .. "/a/b/c", method = case[2], body = "x", headers = headers }
        assert.equal(server.url .. "/a/%C3%A9%20x?q", response.url)
        assert.equal(case[3], server.heads[2]:match "%u+")
        assert.equal(kept and "x" or "", server.bodies[2])
        assert.equal(kept, server.heads[2]:find "Content%-" ~= nil)
        assert.equal(1, server.connections)
      end
    end)

    it("takes only harmless headers to another origin, and no secret back from it", function()
      for _, user in ipairs { "", "me:secret@" } do
        local home
        local away = mock(function(stream)
          stream:write(moved(307, home.url))
        end)
        home = mock(moved(302, "/next"), moved(302, away.url), OK)
        local headers = { COOKIE = "secret", Host = "secret", ["X-Api-Key"] = "secret" }
        headers.Accept, headers.Range, headers["If-Range"] = { 1, 2 }, "bytes=1-", "tag"
        headers.Authorization = user == "" and "secret" or nil
        local own <close> = http.client { proxy = false, headers = headers }
        await(own:request("http://" .. user .. home.url:sub(8)))
        assert.equal(home.heads[1]:match "\n.*", home.heads[2]:match "\n.*")
        assert.matches("Authorization", home.heads[2])
        for _, head in ipairs { away.heads[1], home.heads[3] } do
          assert.is_nil(head:find "secret" or head:find "Authorization")
          assert.matches("Host: 127.*Accept: 1\r\nAccept: 2", head)
          assert.matches("\nRange: bytes=1-", head, 1, true)
          assert.matches("\nIf-Range: tag", head, 1, true)
        end
      end
    end)

    it("is an error if it cannot be followed", function()
      local function write(out)
        out:write "x"
      end
      for cause, request in pairs {
        ["more than 10"] = { url = mock(moved(302, "/")).url },
        ["more than 1$"] = { url = mock(moved(302, "/"), moved(302, "/"), OK).url, redirects = 1 },
        ["only once"] = { url = mock(moved(307, "/"), OK).url, body = write },
        ["'file'"] = { url = mock(moved(302, "file:///x")).url },
        ["backslash"] = { url = mock(moved(302, "/\\localhost")).url },
      } do
        local err = failure_of(client:request(request))
        assert.same({ "redirect", 3 }, { err.code, err.status // 100 })
        assert.matches(cause, err.message)
      end
      assert.equal("ok", get({ url = mock(moved(303, "/"), OK).url, body = write }).body)
      assert.equal("ok", get({ url = mock(moved(302, "/"), OK).url, redirects = 1 }).body)
    end)

    it("is a result with no Location, or if none are to be followed", function()
      assert.equal(302, get(mock(reply(302, "")).url).status)
      assert.equal(302, get({ url = mock(moved(302, "/")).url, redirects = 0 }).status)
    end)

    it("does not wait for its own body", function()
      local server = mock(stalling(reply(302, "long", "Location: /\r\n"):sub(1, -2)), OK)
      assert.equal("ok", get(server.url).body)
    end)
  end)

  describe("a connection", function()
    it("that is stale is replaced once, if the request can safely be sent again", function()
      local server = mock(OK, closing "", OK, closing "")
      get(server.url)
      assert.equal("ok", get({ url = server.url, method = "PUT", body = "x" }).body)
      assert.equal("x", server.bodies[3])
      assert.equal("eof", failure_of(client:request(server.url)).code)
      assert.equal(5, #server.heads)
      for _, case in ipairs { { "POST", "" }, { "GET", "HTTP" }, { "PUT", "", type } } do
        server = mock(OK, closing(case[2]), OK)
        get(server.url)
        failure_of(client:request { url = server.url, method = case[1], body = case[3] })
        assert.equal(2, #server.heads)
      end
    end)

    it("is not reused after a close, or after bytes that nobody asked for", function()
      for _, answer in ipairs {
        closing(OK),
        OK .. "x",
        reply(200, "ok", "Connection: close\r\n"),
      } do
        local server = mock(answer, OK)
        get(server.url)
        until_closed(server)
        assert.equal("ok", get({ url = server.url, body = "x" }).body)
      end
    end)

    it("is checked for what came while the loop did not run", function()
      local peer
      local server = mock(function(stream)
        peer = stream
        stream:write(OK)
      end, OK)
      get(server.url)
      local request = ev.exclusive(function()
        peer:write(reply(408, ""))
        return client:request { url = server.url, body = "x" }
      end)
      assert.equal(200, await(request).status)
    end)

    it("closes after its idle time, or with its client", function()
      local near, far = sockets.pair()
      local start = ev.now()
      assert.is_true(http_core.set_idle(near, 20))
      assert.is_nil(await(far:read()))
      assert.is_true(ev.now() - start >= 20)
      assert.same({ false, false }, { http_core.reuse(near) })

      local server = mock(OK)
      get(server.url)
      local late = client:request(server.url)
      client:close()
      assert.equal("ok", await(late).body)
      until_closed(server)
      assert.equal("closed", failure_of(client.request, client, server.url).code)
    end)

    it("closes if a finaliser closes its client", function()
      local server = mock(OK)
      get(server.url)
      setmetatable({}, {
        __gc = function()
          client:close()
        end,
      })
      collectgarbage()
      until_closed(server)
    end)

    it("is one of a bounded number that are kept", function()
      local all = ev.promise()
      local server
      server = mock(function(stream)
        if #server.heads == 300 then
          all:resolve()
        end
        await(all)
        stream:write(OK)
      end)
      local requests = {}
      for index = 1, 300 do
        requests[index] = client:request(server.url)
      end
      await(ev.await_all(requests))
      until_true(function()
        return server.open <= 256
      end)
      get(server.url)
      assert.equal(300, server.connections)
    end)

    it("that is idle keeps no loop alive, and is no leftover #unchecked", function()
      local stdout = programs.output(
        [[
        local debug, http = require "evloop.debug", require "evloop.http"
        local listener = require("evloop.net").listen()
        local url = ("http://%s:%d"):format(listener:address())
        local function get()
          local request, stream = http.request(url), ev.await(listener:accept())
          stream:write "HTTP/1.1 204 X\r\n\r\n"
          print(ev.await(request).status)
          return stream
        end
        debug.keep()
        local peer = get()
        ev.run()
        local leftovers = debug.reset()
        print(#leftovers, leftovers[1].text:find("descriptor", 1, true) ~= nil)
        peer = get()
      ]],
        mode
      )
      assert.equal("204\n1\ttrue\n204\n", stdout) -- the one is the server's end
    end)
  end)
end)

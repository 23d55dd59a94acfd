-- What the server makes of requests' bytes, and the client of responses'.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local net = require "evloop.net"

local await, failure_of = ev.await, helpers.failure_of

local GET, POST = "GET / HTTP/1.1\r\nHost: a\r\n", "POST / HTTP/1.1\r\nHost: a\r\n"
local CHUNKED = POST .. "Transfer-Encoding: chunked\r\n\r\n"

local function with_target(target, method)
  return ("%s %s HTTP/1.1\r\nHost: a\r\n\r\n"):format(method or "GET", target)
end

local function with_host(host)
  return "GET / HTTP/1.1\r\nHost: " .. host .. "\r\n\r\n"
end

local function with_length(length)
  return POST .. "Content-Length: " .. length .. "\r\n\r\n"
end

local function with_coding(coding)
  return POST .. "Transfer-Encoding: " .. coding .. "\r\n\r\n"
end

-- Those that lack an end must be refused without one.
local BAD_REQUESTS = {
  [400] = {
    ["a TLS handshake"] = "\22\3\1",
    ["a bad method"] = "GE(",
    ["a space before the method"] = " ",
    ["two spaces after the method"] = "GET  ",
    ["a tab after the method"] = "GET\t",
    ["no version"] = "GET /\r\n",
    ["a version in lower case"] = "GET / h",
    ["a long version"] = "GET / HTTP/1.10",
    ["a space after the version"] = "GET / HTTP/1.1 ",
    ["a space in the target"] = with_target "/a b",
    ["a control byte in the target"] = "GET /\127",
    ["a fragment"] = with_target "/a#b",
    ["a relative target"] = with_target "a/b",
    ["an asterisk without OPTIONS"] = with_target "*",
    ["another scheme"] = with_target "ftp://a/",
    ["a user in the target"] = with_target "http://user@a/",
    ["no host in the target"] = with_target "http:///",
    ["a bare LF before the head"] = "\n",
    ["a bare LF after the start line"] = "GET / HTTP/1.1\n",
    ["a bare LF after a field"] = GET .. "A: b\n",
    ["a bare LF at the end"] = GET .. "\n",
    ["a bare CR in a value"] = GET .. "A: b\rc",
    ["a bare CR at the end"] = GET .. "\r\r",
    ["a NUL in a value"] = GET .. "A: 0123456789\0" .. "0123456789",
    ["a DEL in a value"] = GET .. "A: 0123456789\127" .. "0123456789",
    ["a folded line"] = GET .. "A: b\r\n c",
    ["white space before the first field"] = "GET / HTTP/1.1\r\n\t",
    ["white space before a colon"] = GET .. "A :",
    ["an empty name"] = GET .. ":",
    ["a name that is not ASCII"] = GET .. "\xc3",
    ["no colon"] = GET .. "A\r\n",
    ["no Host"] = "GET / HTTP/1.1\r\n\r\n",
    ["no Host beside an absolute target"] = "GET http://a/ HTTP/1.1\r\n\r\n",
    ["two Hosts"] = GET .. "host: a\r\n\r\n",
    ["a list of Hosts"] = with_host "a,b",
    ["a path in Host"] = with_host "a/b",
    ["a bad port in Host"] = with_host "a:b",
    ["an open bracket in Host"] = with_host "[::1",
    ["an empty length"] = with_length "",
    ["a signed length"] = with_length "+1",
    ["a length in hex"] = with_length "0x1",
    ["a length that overflows"] = with_length "9223372036854775808",
    ["a list of lengths"] = with_length "1, 1",
    ["a comma after a length"] = with_length "1,",
    ["a tab after a length"] = with_length "1 \t",
    ["two lengths"] = with_length "1\r\nContent-Length: 1",
    ["a length and chunks"] = with_length "0\r\nTransfer-Encoding: chunked",
    ["chunks in HTTP/1.0"] = "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
    ["an empty coding"] = with_coding "",
    ["the coding identity"] = with_coding "identity",
    ["a coding after chunked"] = with_coding "chunked, gzip",
    ["chunked twice"] = with_coding "chunked\r\nTransfer-Encoding: chunked",
    ["a tab after chunked"] = with_coding "chunked\t",
    ["no chunk size"] = CHUNKED .. "\r",
    ["a chunk size with 0x"] = CHUNKED .. "0x",
    ["a space after a chunk size"] = CHUNKED .. "1 ",
    ["a chunk size that overflows"] = CHUNKED .. "8000000000000000",
    ["a bare LF after a chunk size"] = CHUNKED .. "1\n",
    ["an empty extension"] = CHUNKED .. "1;\r",
    ["a line break in an extension"] = CHUNKED .. '1;a="\n',
    ["an endless extension"] = CHUNKED .. "1;" .. ("a"):rep(20000),
    ["far more extensions than data"] = CHUNKED .. ("1;" .. ("a"):rep(999) .. "\r\nb\r\n"):rep(20),
    ["endless zeros in a chunk size"] = CHUNKED .. ("0"):rep(20000),
    ["a chunk longer than its size"] = CHUNKED .. "1\r\nab",
    ["a bare LF after a chunk"] = CHUNKED .. "1\r\na\n",
    ["a folded trailer"] = CHUNKED .. "0\r\nA: b\r\n c",
    ["a length among the trailers"] = CHUNKED .. "0\r\nContent-Length: 1\r\n\r\n",
    ["Connection among the trailers"] = CHUNKED .. "0\r\nConnection: close\r\n\r\n",
    ["endless trailers"] = CHUNKED .. "0\r\n" .. ("A: b\r\n"):rep(4000),
  },
  [413] = { ["the largest length"] = with_length "9223372036854775807" },
  [414] = { ["an endless target"] = "GET /" .. ("a"):rep(65536) },
  [417] = { ["an unknown expectation"] = GET .. "Expect: more\r\n\r\n" },
  [431] = {
    ["an endless value"] = GET .. "A: " .. ("a"):rep(65536),
    ["endless empty lines and a long head"] = ("\r\n"):rep(32760) .. GET .. "\r\n",
    ["257 fields"] = GET .. ("A: b\r\n"):rep(256),
  },
  [501] = {
    ["CONNECT"] = with_target("a:443", "CONNECT"),
    ["a coding before chunked"] = with_coding "gzip, chunked",
  },
  [505] = { ["HTTP/2's preface"] = "PRI * HTTP/2.0", ["HTTP/0.9"] = "GET / HTTP/0.9" },
}

local OK = "HTTP/1.1 200 OK\r\n"

-- Each has the body "hello".
local ODD_RESPONSES = {
  ["bare LFs"] = "HTTP/1.1 200 OK\nContent-Length: 5\n\nhello!",
  ["no reason"] = "HTTP/1.1 200\r\nContent-Length: 5\r\n\r\nhello!",
  ["an empty reason"] = "HTTP/1.1 200 \r\nContent-Length: 5\r\n\r\nhello!",
  ["a reason in Latin-1"] = "HTTP/1.0 200 Tr\xe8s bien\r\n\r\nhello",
  ["an empty line first"] = "\r\n" .. OK .. "\r\nhello",
  ["white space before a colon"] = OK .. "Content-Length \t: 5\t\r\n\r\nhello!",
  ["a repeated length"] = OK .. "Content-Length: 5, 5\r\nContent-Length: 5\r\n\r\nhello!",
  ["a folded length"] = OK .. "Content-Length:\r\n 5\r\n\r\nhello!",
  ["the coding identity"] = OK .. "Transfer-Encoding: identity\r\n\r\nhello",
  ["a control byte in a cookie"] = OK .. "Set-Cookie: a=\1\r\n\r\nhello",
  ["padded chunk sizes"] = OK .. "Transfer-Encoding: chunked\r\n\r\n5  \r\nhello\r\n0 ;a\r\n\r\n",
}

-- Each with a part of the error's message.
local BAD_RESPONSES = {
  ["SSH-2.0-OpenSSH\r\n"] = "version",
  ["HTTP/1.1 20 OK\r\n\r\n"] = "status",
  ["HTTP/1.1 2000 OK\r\n\r\n"] = "status",
  ["HTTP/1.1 099 OK\r\n\r\n"] = "status",
  [OK .. " a\r\n\r\n"] = "white space",
  [OK .. "A: \0\r\n\r\n"] = "control byte",
  [OK .. "A: b\rc\r\n\r\n"] = "CR",
  [OK .. "Content-Length: 5\r\nContent-Length: 6\r\n\r\nhello!"] = "Content-Length",
  [OK .. "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"] = "both",
  [OK .. "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"] = "Transfer-Encoding",
  [OK .. "Transfer-Encoding: chunked\r\n\r\nhello"] = "chunk size",
}

local function connect(server)
  return await(net.connect(server:address()))
end

local function dribble(stream, text)
  for byte in text:gmatch "." do
    await(stream:write(byte))
    await(ev.sleep(0))
  end
end

-- Gives what a handler sees of a request, which is sent whole and must be the same byte by byte.
local function seen_of(text)
  local seen = {}
  local server <close> = http.serve({}, function(request)
    local view = { body = await(request.body:read_all()) }
    for _, key in ipairs { "method", "target", "path", "query", "headers" } do
      view[key] = request[key]
    end
    seen[#seen + 1] = view
    return 204
  end)
  for round = 1, #text < 1000 and 2 or 1 do
    local stream <close> = connect(server);
    (round == 1 and stream.write or dribble)(stream, text)
    assert.matches("^HTTP/1.1 204", await(ev.timeout(stream:read_line(), 30000)))
    assert.same(seen[1], seen[round])
  end
  return seen[1]
end

-- Gives the client's result for a response, and the head of its request.
local function fetch(response, options)
  local listener <close> = net.listen()
  local serving = ev.spawn(function()
    local stream <close> = await(listener:accept())
    local head = await(stream:read_until "\r\n\r\n")
    stream:write(response)
    return head .. "\r\n"
  end)
  local _ <close> = helpers.on_close(function()
    serving:cancel()
  end)
  options = options or {}
  options.url = ("http://%s:%d/"):format(listener:address())
  local client <close> = http.client { proxy = false }
  return await(client:request(options)), await(serving)
end

helpers.each_mode(function()
  describe("the server", function()
    for status, requests in pairs(BAD_REQUESTS) do
      for name, text in pairs(requests) do
        it(("answers %s with %d and a close"):format(name, status), function()
          local server <close> = http.serve({}, function(request)
            return 200, nil, await(request.body:read_all())
          end)
          local stream <close> = connect(server)
          stream:write(text)
          local reply = await(ev.timeout(stream:read_all(), 5000))
          assert.equal("HTTP/1.1 " .. status, reply:sub(1, 12))
        end)
      end
    end

    it("gives names in lower case, trims values and joins repeats", function()
      local long = ("Long"):rep(30)
      local headers = seen_of(
        GET
          .. "X-A:1\r\nCookie: a=b\r\nx-a: \t2\t 3 \t\r\nCOOKIE: c=d\r\nX-B:\r\nSet-Cookie: e\r\n"
          .. (long .. ": caf\xc3\xa9 au lait\r\nCookix: f\r\n\r\n")
      ).headers
      assert.same({
        host = "a",
        ["x-a"] = "1, 2\t 3",
        cookie = "a=b; c=d",
        cookix = "f",
        ["x-b"] = "",
        ["set-cookie"] = { "e" },
        [long:lower()] = "caf\xc3\xa9 au lait",
      }, headers)
    end)

    it("takes the host from an absolute target", function()
      local seen = seen_of(with_target "HTTP://[::1]:80/a%20b?c=d")
      assert.same({ "[::1]:80", "/a b", { c = "d" } }, { seen.headers.host, seen.path, seen.query })
      seen = seen_of "GET https://b?c=d HTTP/1.0\r\n\r\n"
      assert.same({ "b", "/", { c = "d" } }, { seen.headers.host, seen.path, seen.query })
    end)

    it("accepts what is rare but valid", function()
      assert.equal("*", seen_of(with_target("*", "OPTIONS")).target)
      assert.equal("M-SEARCH", seen_of(with_target("/", "M-SEARCH")).method)
      assert.equal("/caf\xc3\xa9", seen_of(with_target "/caf\xc3\xa9").path)
      assert.equal("", seen_of(with_host "").headers.host)
      assert.same({}, seen_of("\r\n\r\nGET / HTTP/1.0\r\n\r\n").headers)
      assert.equal("a", seen_of(with_length "0000000000000000000001 " .. "a").body)
      assert.equal(255 * 3 - 2, #seen_of(GET .. ("A: b\r\n"):rep(255) .. "\r\n").headers.a)
    end)

    it("drops extensions and trailers", function()
      local seen = seen_of(CHUNKED .. '02;a;b=c\r\nhe\r\n3;d="\\";"\r\nllo\r\n0;e\r\nA: b\r\n\r\n')
      assert.equal("hello", seen.body)
      assert.is_nil(seen.headers.a)
    end)

    it("takes any number of small chunks, and of signed ones", function()
      assert.equal(20000, #seen_of(CHUNKED .. ("1\r\na\r\n"):rep(20000) .. "0\r\n\r\n").body)
      local signed = ("100;signature=%s\r\n%s\r\n"):format(("0"):rep(64), ("a"):rep(256))
      assert.equal(256000, #seen_of(CHUNKED .. signed:rep(1000) .. "0\r\n\r\n").body)
    end)
  end)

  describe("the client", function()
    for name, text in pairs(ODD_RESPONSES) do
      it("reads a response with " .. name, function()
        local response = fetch(text)
        assert.same({ 200, "hello" }, { response.status, response.body })
      end)
    end

    it("unfolds lines, and keeps cookies apart", function()
      local fields = "A: b \r\n \t c\n\td\r\n \r\nSet-Cookie: e, f\r\nA: g\r\nset-cookie: h\r\n"
      local headers = fetch(OK .. fields .. "\r\n").headers
      assert.same({ a = "b c d, g", ["set-cookie"] = { "e, f", "h" } }, headers)
    end)

    it("names what is wrong with a response", function()
      for text, cause in pairs(BAD_RESPONSES) do
        local err = failure_of(fetch, text)
        assert.equal("protocol", err.code)
        assert.matches(cause, tostring(err), 1, true)
      end
    end)

    it("writes numbers, lists and long values", function()
      local long = ("a"):rep(5000)
      local headers = { A = { 1, 4 / 2, 0.5 }, Cookie = { "a=b", "c=d" }, B = long, C = {} }
      local _, head = fetch(OK .. "\r\n", { headers = headers })
      for _, lines in ipairs { "A: 1\r\nA: 2\r\nA: 0.5", "Cookie: a=b; c=d", "B: " .. long } do
        assert.matches(("\r\n%s\r\n"):format(lines):lower(), head:lower(), 1, true)
      end
      assert.is_nil(head:lower():find "\nc:")
    end)

    it("refuses headers that would not be read as they were meant", function()
      for headers, cause in pairs {
        [{ a = "b\r\nc: d" }] = "control byte",
        [{ a = { "b", "0123456789\0" } }] = "control byte",
        [{ ["a\n"] = "b" }] = "control byte",
        [{ ["a: b"] = "c" }] = "name",
        [{ [""] = "c" }] = "name",
        [{ "a: b" }] = "name",
        [{ a = { b = "c" } }] = "list",
        [{ a = print }] = "function",
        [{ host = { "a", "b" } }] = "more than once",
      } do
        local err = failure_of(fetch, OK .. "\r\n", { headers = headers })
        assert.matches(cause, tostring(err), 1, true)
      end
    end)
  end)
end)

-- Valid and damaged requests, cut at random points, go to our server and to Node's. Whatever we
-- accept, Node must accept, with the same end. EVLOOP_CASES and EVLOOP_SEED give a longer run.
local ev = require "evloop"
local generator = require "spec.support.generator"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local net = require "evloop.net"
local process = require "evloop.process"

local await = ev.await

local CASES = tonumber(os.getenv "EVLOOP_CASES") or helpers.sanitized and 100 or 500
local FIRST_SEED = tonumber(os.getenv "EVLOOP_SEED") or 1

local function words(text)
  local list = {}
  for word in text:gmatch "([^|]*)|" do
    list[#list + 1] = word
  end
  return list
end

local METHODS = words "GET|POST|POST|PUT|DELETE|HEAD|OPTIONS|PATCH|"
local TARGETS = words "/|/a/b.c|/a?b=c&d=%20|/%41;x|http://localhost/a|http://localhost:80?a|"
local FIELDS = words(
  "Accept: */*|X-Empty:|X-Tab:\ta\tb\t|Cookie: a=b|X-Text: caf\xc3\xa9|Connection: keep-alive|"
    .. "Content-Lengths: 3|X-Transfer-Encoding: chunked|Expect: 100-continue|Upgrade: h2c|"
)
local EXTENSIONS = words '||||;a|;a=b|;a="b c";d|;a="\\";"|'
local TRAILERS = words "|||X-Sum: 1\r\n|A:\r\nB: c \r\n|"
local DATA = words "a|hello|\r\n|0\r\n\r\n|\0\xff|GET /inner HTTP/1.1\r\nHost: localhost\r\n\r\n|"

local BAD_LINES = words(
  "Content-Length: 0|Content-Length: 5|Content-Length: 05|Content-Length: +5|Content-Length: -1|"
    .. "Content-Length: 5, 5|Content-Length: 5 5|Content-Length: 0x5|Content-Length:|"
    .. "Content-Length : 5|Content-Length: 18446744073709551621|Content_Length: 5|"
    .. "Transfer-Encoding: chunked|Transfer-Encoding: identity|Transfer-Encoding: gzip, chunked|"
    .. "Transfer-Encoding: chunked, gzip|Transfer-Encoding: chunked,|Transfer-Encoding: xchunked|"
    .. 'Transfer-Encoding: "chunked"|Transfer-Encoding: chunked;q=1|Transfer-Encoding:|'
    .. "Transfer-Encoding : chunked| Transfer-Encoding: chunked|\tchunked| |Host: other|"
    .. "Connection: close|Connection: x, Close|:|a||0|"
)
local BAD_BYTES = words '\r|\n|\r\n| | |\t|\t|\0|\v|\f|\x7f|\x85|\xa0|:|;|,|=|"|\\|0|1|f|-|+|x|'

local function pick(random, list)
  return list[random(#list)]
end

local function any_case(random, text)
  return pick(random, { text, text, text:lower(), text:upper() })
end

local function some_data(random)
  return pick(random, DATA):rep(random(3))
end

local function chunked_body(random)
  local body = ""
  for _ = 1, random(0, 3) do
    local data = some_data(random)
    local size = pick(random, { "%x", "%X", "%04x" }):format(#data)
    body = body .. size .. pick(random, EXTENSIONS) .. "\r\n" .. data .. "\r\n"
  end
  return body .. "0" .. pick(random, EXTENSIONS) .. "\r\n" .. pick(random, TRAILERS) .. "\r\n"
end

local function valid_request(random)
  local lines, body, version = {}, "", "1.1"
  local function add(line)
    table.insert(lines, random(#lines + 1), line .. "\r\n")
  end
  local function add_field(name, value)
    local before, after = pick(random, { " ", " ", "", " \t" }), pick(random, { "", "", " " })
    add(any_case(random, name) .. ":" .. before .. any_case(random, value) .. after)
  end
  add_field("Host", "localhost")
  for _ = 1, random(0, 2) do
    add(pick(random, FIELDS))
  end
  local framing = random(5)
  if framing <= 2 then
    body = chunked_body(random)
    add_field("Transfer-Encoding", "chunked")
  elseif framing <= 4 then
    body = some_data(random)
    add_field("Content-Length", tostring(#body))
  end
  if framing > 2 and random(6) == 1 then
    version = "1.0"
    add_field("Connection", "keep-alive")
  end
  local start = ("%s %s HTTP/%s\r\n"):format(pick(random, METHODS), pick(random, TARGETS), version)
  return (random(10) == 1 and "\r\n" or "") .. start .. table.concat(lines) .. "\r\n" .. body
end

-- Most damage is beside a delimiter, where parsers differ.
local function damage(random, text)
  local at = random(#text)
  local line_end = text:find("\r\n", at, true) or #text
  local kind = random(8)
  if kind <= 2 then
    return text:sub(1, line_end + 1) .. pick(random, BAD_LINES) .. "\r\n" .. text:sub(line_end + 2)
  end
  at = pick(random, { at, line_end, (text:find("[\n:; ]", at) or at) + random(0, 1) })
  local inserted = kind <= 7 and pick(random, BAD_BYTES) or ""
  return text:sub(1, at - 1) .. inserted .. text:sub(at + (kind <= 5 and 0 or random(2)))
end

-- Gives the bytes for one connection, and how many requests they are if they are undamaged.
local function conversation(random)
  local text, count, faults = "", random(3), random(0, 3)
  for _ = 1, count do
    text = text .. valid_request(random)
  end
  for _ = 1, faults do
    text = damage(random, text)
  end
  return text, faults == 0 and count
end

-- Gives what the server sent. It may close before it has had everything.
local function send_in_pieces(random, port, text)
  local stream = await(net.connect("127.0.0.1", port))
  local _ <close> = helpers.on_close(function()
    stream:abort()
  end)
  pcall(function()
    local at, longest = 1, pick(random, { 16, 100, #text })
    while at <= #text do
      local size = random(longest)
      stream:write(text:sub(at, at + size - 1))
      await(stream:flush())
      await(ev.sleep(0))
      at = at + size
    end
    await(stream:shutdown())
  end)
  return await(ev.timeout(stream:read_all(), 30000))
end

local function hex(text)
  return (text:gsub(".", function(byte)
    return ("%02x"):format(byte:byte())
  end))
end

local function visible(text)
  return (
    text:gsub("[^ -~]", function(byte)
      return ({ ["\r"] = "\\r", ["\n"] = "\\n" })[byte] or "\\x" .. hex(byte)
    end)
  )
end

-- Gives the server, and a function that sends to it and returns the whole requests and a verdict.
local function node_server()
  local command = { "node", "spec/http/reference.js", stdin = "pipe", stdout = "pipe" }
  command.env = { LD_PRELOAD = false }
  local child = process.spawn(command)
  local port = assert(tonumber(await(child.stdout:read_line())), "node did not start")
  return child,
    function(random, text)
      pcall(send_in_pieces, random, port, text)
      local requests = {}
      while true do
        local line = await(ev.timeout(child.stdout:read_line(), 30000))
        if line:find "^end " then
          return requests, line:sub(5)
        end
        requests[#requests + 1] = line
      end
    end
end

-- The same. The verdict is "refused", "closed" after a last request, or "ended" with the input.
local function our_server()
  local requests, cut_short
  local server = http.serve({}, function(request)
    local ok, body = pcall(await, request.body:read_all())
    if not ok then
      cut_short = body.code == "eof"
      return 400
    end
    requests[#requests + 1] = ("%s %s %s"):format(request.method, hex(request.target), hex(body))
    return 204
  end)
  return server,
    function(random, text)
      requests, cut_short = {}, false
      local replies = send_in_pieces(random, select(2, server:address()), text):lower()
      local refused = not cut_short and replies:find "http/1%.1 [45]"
      local closed = not cut_short and replies:find "connection: close"
      return requests, refused and "refused" or closed and "closed" or "ended"
    end
end

-- Node refuses methods that are not on its list, and the bytes beyond ASCII that curl leaves in a
-- query. It also overlooks a "keep-alive" that a tab follows. None of that is a matter of framing.
local function is_beyond_node(text, request, verdict)
  local method, target = request:match "^(%S+) (%x+)"
  if verdict == "HPE_INVALID_URL" then
    return target:gsub("(.).", "%1"):find "[89a-f]" ~= nil
  elseif verdict == "HPE_CLOSED_CONNECTION" then
    return text:lower():find "keep%-alive *\t" ~= nil
  end
  return verdict == "HPE_INVALID_METHOD"
    and not (" " .. table.concat(METHODS, " ") .. " "):find(" " .. method .. " ", 1, true)
end

local function disagreement(text, ours, our_verdict, theirs, their_verdict, count)
  for i, request in ipairs(ours) do
    if not theirs[i] and is_beyond_node(text, request, their_verdict) then
      return nil
    elseif request ~= theirs[i] then
      return theirs[i] and "a request differs" or "we accept a request that Node does not"
    end
  end
  if count and #ours ~= count then
    return "we do not accept a valid request"
  elseif #ours < #theirs and our_verdict == "ended" then
    return "we wait for more of a request that Node has ended"
  end
end

helpers.each_mode(function(mode)
  it("accepts no framing that Node refuses, and ends each request where Node does", function()
    local _ <close>, ask_node = node_server()
    local _ <close>, ask_us = our_server()
    local first = FIRST_SEED + (mode == "background" and CASES or 0)
    local refused, survived = 0, 0
    for seed = first, first + CASES - 1 do
      local random = generator(seed)
      local text, count = conversation(random)
      local ours, our_verdict = ask_us(random, text)
      local theirs, their_verdict = ask_node(random, text)
      local fault = disagreement(text, ours, our_verdict, theirs, their_verdict, count)
      if fault then
        local report = "seed %d: %s\n%s\nours: %d, %s; Node's: %d, %s"
        error(report:format(seed, fault, visible(text), #ours, our_verdict, #theirs, their_verdict))
      end
      refused = refused + (our_verdict == "refused" and 1 or 0)
      survived = survived + (not count and #ours > 0 and 1 or 0)
    end
    assert.is_true(refused > CASES / 10 and survived > CASES / 10)
  end)
end)

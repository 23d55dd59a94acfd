-- examples/service.lua as a child process, with its own Redis: for this library's client, behind
-- nginx, and for Chromium.
local ev = require "evloop"
local folder = require "spec.support.folder"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local json = require "dkjson"
local net = require "evloop.net"
local process = require "evloop.process"
local programs = require "spec.support.programs"
local services = require "spec.support.services"
local websocket = require "evloop.websocket"
local eventually = require("spec.support.system").eventually

local MARKUP = '<img src="data:," onerror="document.title=1"><b>é\n</b>'

local soon = helpers.soon

local function start(mode, redis, flag)
  local arguments = flag and { flag, 0, redis.port } or { 0, redis.port }
  arguments.stderr = "pipe"
  local child = process.spawn(programs.example(mode, "service", arguments))
  local service = helpers.on_close(function()
    soon(child:close())
  end)
  local line = soon(child.stderr:read_line())
  service.port = assert(tonumber(line:match "listening on 127.0.0.1:(%d+)"), line)
  service.child = child
  -- Gives the rest of the log, once the service has ended well.
  function service.stop(signal)
    child:kill(signal)
    local log = soon(child.stderr:read_all())
    assert.same({ code = 0 }, soon(child:wait()), log)
    return log
  end
  return service
end

-- Each request has a new connection, and so may meet any thread.
local function request(site, method, path, options)
  options = options or {}
  options.method, options.url = method, ("http://127.0.0.1:%d%s"):format(site.port, path)
  local client <close> = http.client { proxy = false }
  return soon(client:request(options))
end

local function post(site, body)
  local headers = { ["Content-Type"] = "application/json" }
  return request(site, "POST", "/notes", { headers = headers, body = body })
end

local function hear(ws, text)
  repeat
    local message = assert(soon(ws:receive()), "the chat has ended")
  until json.decode(message).text == text
end

local function join(site, name)
  local origin = "127.0.0.1:" .. site.port
  local options = { headers = { Origin = "http://" .. origin }, proxy = false }
  local ws = soon(websocket.connect("ws://" .. origin .. "/chat", options))
  soon(ws:send(name))
  hear(ws, name)
  return ws
end

-- All that the service does must work through `front`, which is the service or a proxy.
local function exercise(front, service)
  assert.equal("[]", request(front, "GET", "/notes").body)
  assert.matches("<title>Notes and chat", request(front, "GET", "/").body)
  assert.equal(
    '"use',
    request(front, "GET", "/page.js", { headers = { Range = "bytes=0-3" } }).body
  )

  local events <close> = request(front, "GET", "/events", { stream = true }).body
  assert.equal("retry: 1000", soon(events:read_until "\n\n"))
  for id = 1, 4 do
    local created = post(front, json.encode { text = MARKUP })
    assert.same(
      { 201, { id = id, text = MARKUP } },
      { created.status, (json.decode(created.body)) }
    )
    local data = soon(events:read_until "\n\n"):match "^event: note\ndata: ([^\n]*)$"
    assert.same({ id = id, text = MARKUP }, (json.decode(data)))
  end
  assert.equal(204, request(front, "DELETE", "/notes/2").status)
  assert.equal(404, request(front, "GET", "/notes/2").status)
  assert.equal(MARKUP, json.decode(request(front, "GET", "/notes/3").body).text)
  assert.equal(3, json.decode(request(front, "GET", "/notes").body)[2].id)

  local one <close> = join(front, "one")
  local other <close> = join(front, "other")
  soon(other:send(MARKUP))
  hear(one, MARKUP)
  hear(other, MARKUP)

  local log = service.stop "TERM"
  assert.equal("", soon(events:read_all()))
  for _, ws in ipairs { one, other } do
    assert.is_nil(soon(ws:receive()))
    assert.equal(1001, ws.close_code)
  end
  assert.not_matches("failed", log)
end

helpers.each_mode(function(mode)
  describe("examples/service.lua", function()
    for name, flag in pairs { ["on one thread"] = false, ["on every core"] = "--every-core" } do
      it("has notes, events, a chat and files " .. name, function()
        local redis <close> = services.redis()
        local service <close> = start(mode, redis, flag)
        exercise(service, service)
      end)
    end

    it("works behind nginx", function()
      local redis <close> = services.redis()
      local service <close> = start(mode, redis)
      local nginx <close> = services.nginx(([[
        location / {
          proxy_pass http://127.0.0.1:%d; proxy_http_version 1.1;
          proxy_set_header Host $http_host;
          proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
        }
      ]]):format(service.port))
      exercise(nginx, service)
    end)

    it("refuses bad notes, and logs each line under its request's id", function()
      local redis <close> = services.redis()
      local service <close> = start(mode, redis)
      for _, body in ipairs { "", "{", "7", '{"text":7}', '{"text":"\255"}', ("["):rep(5000) } do
        assert.equal(400, post(service, body).status)
      end
      assert.equal(415, request(service, "POST", "/notes", { body = '{"text":"a"}' }).status)
      local created = soon(ev.map({ 1, 2, 3, 4, 5 }, function()
        return post(service, '{"text":"a"}')
      end))

      local admin <close> = soon(net.connect("127.0.0.1", redis.port))
      admin:write "SET notes spoilt\r\n"
      assert.equal("+OK", soon(admin:read_line()))
      local failed = request(service, "GET", "/notes")
      assert.same({ 500, nil }, { failed.status, failed.body:find "WRONGTYPE" })

      local log = service.stop "INT"
      for _, response in ipairs(created) do
        local id, note = response.headers["x-request-id"], json.decode(response.body)
        assert.matches(("[%s] stored note %d\n"):format(id, note.id), log, 1, true)
      end
      assert.matches("%[(%x+)%] GET /notes\n%[%1%] failed: Redis says WRONGTYPE", log)
      assert.equal("[-] stopping\n[-] stopped\n", (log:gsub("%[%x+%] [^\n]*\n", "")))
    end)

    it("finishes a request that had begun when it was told to stop", function()
      local redis <close> = services.redis()
      local service <close> = start(mode, redis)
      local client <close> = soon(net.connect("127.0.0.1", service.port))
      client:write "POST /notes HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
      client:write 'Content-Length: 12\r\n\r\n{"text"'
      soon(service.child.stderr:read_until "POST /notes")
      service.child:kill "TERM"
      soon(service.child.stderr:read_until "stopping")
      client:write ':"a"}'
      assert.matches("^HTTP/1.1 201", soon(client:read_all()))
      assert.same({ code = 0 }, soon(service.child:wait()))
    end)

    it("subscribes again after it has lost Redis, and has its listeners come back", function()
      local redis <close> = services.redis()
      local service <close> = start(mode, redis)
      local before <close> = join(service, "before")
      local admin <close> = soon(net.connect("127.0.0.1", redis.port))
      admin:write "CLIENT KILL TYPE pubsub\r\n"
      assert.is_nil(soon(before:receive()))
      local _ <close> = join(service, "after")
      assert.matches("subscribing again", service.stop "TERM")
    end)

    it("says why it cannot start", function()
      local dir <close> = folder()
      local result = soon(process.run(programs.example(mode, "service", { 0, dir / "no-redis" })))
      assert.equal(1, result.code)
      assert.matches("no-redis", result.stderr, 1, true)
    end)
  end)
end)

-- Opens a page, and gives a function that evaluates JavaScript in it, by the DevTools protocol.
local function with_chromium(url, use)
  local profile <close> = folder()
  local command = {
    "chromium",
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--user-data-dir=" .. profile.path,
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
    url,
    group = true,
    stdout = "null",
    stderr = "pipe",
    env = { HOME = profile.path, TMPDIR = profile.path },
  }
  command[#command + 1] = profile:shell "id -u" == "0\n" and "--no-sandbox" or nil
  local chromium <close> = process.spawn(command)
  soon(chromium.stderr:read_until "DevTools listening on ")
  local devtools, page = { port = tonumber(soon(chromium.stderr:read_line()):match ":(%d+)/") }, nil
  eventually(function()
    for _, target in ipairs(json.decode(request(devtools, "GET", "/json/list").body)) do
      page = page or target.url == url and target.webSocketDebuggerUrl
    end
    return page
  end)
  local ws <close> = soon(websocket.connect(page, { proxy = false }))
  use(function(expression)
    local params = { expression = expression, returnByValue = true }
    soon(ws:send(json.encode { id = 1, method = "Runtime.evaluate", params = params }))
    local answer = json.decode((soon(ws:receive())))
    return answer.result and answer.result.result.value
  end)
end

describe("the page of examples/service.lua #default_build", function()
  it("uses fetch, EventSource and WebSocket in Chromium, and shows markup as text", function()
    local redis <close> = services.redis()
    local service <close> = start("cooperative", redis)
    post(service, '{"text":"<i>earlier</i>"}')
    with_chromium(("http://127.0.0.1:%d/"):format(service.port), function(evaluate)
      local function texts(selector)
        local source = "[...document.querySelectorAll(%q)].map((node) => node.textContent)"
        return evaluate(source:format(selector)) or {}
      end
      eventually(function()
        return #texts "button:enabled" == 2
      end)
      local typed = MARKUP:gsub("\n", "")
      local submit =
        "for (const form of document.forms) { form.text.value = %s; form.requestSubmit() }"
      evaluate(submit:format(json.encode(typed)))
      eventually(function()
        return #texts "li" == 3
      end)
      assert.same({ "<i>earlier</i>", typed }, texts "#notes li")
      assert.equal(typed, texts("#chat li")[1]:match "^%x+: (.*)")
      assert.same({}, texts "li *")
      assert.not_matches("failed", service.stop "TERM")
    end)
  end)
end)

local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local net = require "evloop.net"
local programs = require "spec.support.programs"
local await = ev.await

local SMALL, LARGE = ("0123456789"):rep(10), ("0123456789"):rep(40000)

-- Sends the target as it is, which a client would not.
local function ask(port, line, headers)
  local stream <close> = await(net.connect("127.0.0.1", port))
  stream:write(line:find " " and "" or "GET ", line, " HTTP/1.1\r\nHost: localhost\r\n")
  for name, value in pairs(headers or {}) do
    stream:write(name, ": ", value, "\r\n")
  end
  stream:write "Connection: close\r\n\r\n"
  local head, body = await(ev.timeout(stream:read_all(), 60000)):match "^(.-\r\n)\r\n(.*)"
  local response = { status = tonumber(head:match " (%d+)"), body = body }
  for name, value in head:gmatch "\n([^:]+): ([^\r]*)" do
    response[name:lower()] = value
  end
  return response
end

-- Serves the folder "public" of a temporary one, in which `setup` has run.
local function site(setup, make_handler)
  local dir = folder()
  dir:shell("mkdir public && cd public && " .. (setup or ":"))
  local files = http.files(dir / "public")
  local server = http.serve({}, make_handler and make_handler(files) or files)
  local port = select(2, server:address())
  local function close()
    local _ <close> = dir
    await(server:close())
  end
  return setmetatable({ dir = dir }, {
    __call = function(_, ...)
      return ask(port, ...)
    end,
    __close = close,
  })
end

-- Long enough for the server to trust its copy of a small file.
local function warm(get, target)
  get(target)
  await(ev.sleep(30))
  return get(target)
end

helpers.each_mode(function()
  describe("http.files", function()
    it("gives each file its type", function()
      local get <close> = site "touch a.CSS b.min.js 'c d.é.png' README e.unknown"
      for target, expected in pairs {
        ["/a.CSS"] = "text/css; charset=utf-8",
        ["/b.min.js?v=1.png"] = "text/javascript; charset=utf-8",
        ["/c%20d.%C3%A9.png"] = "image/png",
        ["/README"] = "application/octet-stream",
        ["/e.unknown"] = "application/octet-stream",
      } do
        local response = get(target)
        assert.same({ 200, expected }, { response.status, response["content-type"] })
      end
      local refused = get "POST /README"
      assert.same({ 405, "GET, HEAD" }, { refused.status, refused.allow })
    end)

    it("fails, and tells why, while its directory is missing", function()
      local reports <close> = helpers.collect_reports()
      local get <close> = site "cd .. && rmdir public"
      assert.equal(500, get("/a").status)
      ev.step()
      assert.same({ 1, "ENOENT" }, { #reports, reports[1].err.code })
      assert.matches("public", reports[1].err.message)
      get.dir:shell "mkdir public"
      assert.equal(404, get("/a").status)
    end)

    it("serves index.html under a route's star, and redirects to the slash", function()
      local setup = "mkdir -p 'a b' bare odd/index.html && printf top >index.html && "
        .. "printf inner >'a b/index.html'"
      local get <close> = site(setup, function(files)
        return http.router { ["GET /:user/*"] = files }
      end)
      assert.equal("top", get("/me/").body)
      assert.equal("inner", get("/me/a%20b/").body)
      for target, location in pairs {
        ["/me"] = "/me/",
        ["/me/a%20b?x=/1"] = "/me/a%20b/?x=/1",
        ["/\\localhost"] = "/%5Clocalhost/",
      } do
        local response = get(target)
        assert.same({ 301, location }, { response.status, response.location })
      end
      for _, target in ipairs { "/me/bare/", "/me/odd/", "/me/index.html/", "/me/none" } do
        assert.equal(404, get(target).status, target)
      end
    end)

    for kind, content in pairs { small = SMALL, large = LARGE } do
      local function site_with_file()
        local get = site()
        get.dir:put("public/file", content)
        get.dir:shell "touch -d '2004-02-29 08:49:37.5 UTC' public/file"
        return get
      end

      it("answers HEAD and conditional requests for a " .. kind .. " file", function()
        local get <close> = site_with_file()
        local whole, head = get "/file", get "HEAD /file"
        local etag, date = whole.etag, "Sun, 29 Feb 2004 08:49:37 GMT"
        local earlier = "Sun, 29 Feb 2004 08:49:36 GMT"
        assert.is_true(whole.body == content)
        assert.same({ date, "no-cache" }, { whole["last-modified"], whole["cache-control"] })
        assert.same({ "", #content, etag }, { head.body, head["content-length"] + 0, head.etag })
        for index, case in ipairs {
          { 304, { ["If-None-Match"] = '"other", W/' .. etag } },
          { 304, { ["If-None-Match"] = "*", Range = "bytes=0-1" } },
          { 200, { ["If-None-Match"] = '"other"', ["If-Modified-Since"] = date } },
          { 304, { ["If-Modified-Since"] = date } },
          { 304, { ["If-Modified-Since"] = "Sunday, 29-Feb-04 08:49:37 GMT" } },
          { 304, { ["If-Modified-Since"] = "Mon Mar  1 00:00:00 2004" } },
          { 200, { ["If-Modified-Since"] = "Friday, 31-Dec-99 23:59:59 GMT" } },
          { 200, { ["If-Modified-Since"] = earlier } },
          { 200, { ["If-Modified-Since"] = "tomorrow" } },
          { 200, { ["If-Match"] = etag, ["If-Unmodified-Since"] = earlier } },
          { 412, { ["If-Match"] = "W/" .. etag } },
          { 412, { ["If-Unmodified-Since"] = earlier } },
          { 200, { ["If-Unmodified-Since"] = date } },
        } do
          local response = get("/file", case[2])
          assert.same({ index, case[1], etag }, { index, response.status, response.etag })
          assert.equal(case[1] == 200 and #content or 0, #response.body)
        end
      end)

      it("serves ranges of a " .. kind .. " file", function()
        local get <close> = site_with_file()
        local size, huge, whole = #content, ("9"):rep(30), get "HEAD /file"
        for range, span in pairs {
          ["3-5"] = { 3, 5 },
          ["0-0"] = { 0, 0 },
          ["7-"] = { 7, size - 1 },
          ["-4"] = { size - 4, size - 1 },
          ["-" .. huge] = { 0, size - 1 },
          ["1-" .. huge] = { 1, size - 1 },
        } do
          local response = get("/file", { Range = "bytes=" .. range })
          local expected = ("bytes %d-%d/%d"):format(span[1], span[2], size)
          assert.same({ 206, expected }, { response.status, response["content-range"] })
          assert.is_true(response.body == content:sub(span[1] + 1, span[2] + 1))
        end
        for _, range in ipairs { size .. "-", "-0", huge .. "-" } do
          local response = get("/file", { Range = "bytes=" .. range })
          assert.same({ 416, "bytes */" .. size }, { response.status, response["content-range"] })
        end
        for _, range in ipairs { "bytes=5-3", "bytes=-", "bytes=0-1,4-5", "lines=1-2", "" } do
          assert.equal(size, #get("/file", { Range = range }).body)
        end
        for condition, status in pairs {
          [whole.etag] = 206,
          [whole["last-modified"]] = 206,
          ["W/" .. whole.etag] = 200,
          ["Mon, 01 Mar 2004 00:00:00 GMT"] = 200,
        } do
          assert.equal(
            status,
            get("/file", { Range = "bytes=0-1", ["If-Range"] = condition }).status
          )
        end
        assert.equal(200, get("HEAD /file", { Range = "bytes=0-1" }).status)
      end)
    end

    it("serves nothing outside, no dot file and nothing but regular files", function()
      local get <close> = site [[
        mkdir sub .git ../public2 && printf open >sub/file && printf secret >../secret &&
        for copy in .env .git/config ../public2/file ../index.html; do cp ../secret $copy; done &&
        head -c 300000 /dev/zero >../large && mkfifo fifo &&
        ln -s ../secret out && ln -s .. up && ln -s ../public2 twin && ln -s ../large large &&
        ln -s "$PWD/../secret" absolute && ln -s .env env && ln -s .git git && ln -s loop loop &&
        ln -s /dev/null device && ln -s sub/file inside && ln -s "$PWD/sub" alias
      ]]
      local _ <close> = net.listen { path = get.dir / "public/socket" }
      for target in
        ([[
          /../secret /%2e%2e/secret /sub/../../secret /sub/..%2f..%2fsecret /sub/../sub/file
          /./sub/file //sub/file /sub//file /sub%2Ffile /sub/file%00 /.env /%2Eenv /.git/config
          /out /up /up/ /up/secret /twin/file /large /absolute /env /git /git/config /loop
          /fifo /device /socket
        ]]):gmatch "%S+"
      do
        assert.same({ target, 404 }, { target, get(target).status })
      end
      assert.equal(404, get("/" .. get.dir / "secret").status)
      assert.equal(404, get("/" .. ("long"):rep(2000)).status)
      assert.equal("open", get("/inside").body)
      assert.equal("open", get("/alias/file").body)
    end)

    it("does not follow a link that is switched while it opens the file #linux", function()
      local get <close> =
        site "mkdir sub ../outside && echo open >sub/f && echo secret >../outside/f"
      local open = fs.open
      local _ <close> = helpers.on_close(function()
        fs.open = open
      end)
      function fs.open(...)
        get.dir:shell "rm -r public/sub && ln -s ../outside public/sub"
        return open(...)
      end
      assert.equal(404, get("/sub/f").status)
      assert.equal("secret\n", get.dir:get "public/sub/f")
    end)

    it("never serves what was replaced before the request", function()
      local get <close> = site "printf one >file && touch -d @1000 file"
      local etag = warm(get, "/file").etag
      get.dir:shell "printf two >public/file && touch -d @1000 public/file"
      assert.equal("two", get("/file", { ["If-None-Match"] = etag }).body)
      for number = 100, 130 do
        get.dir:put("public/file", number)
        assert.equal(tostring(number), get("/file").body)
      end
      warm(get, "/file")
      get.dir:shell "mv public old && mkdir .new && printf new >.new/file && ln -s .new public"
      assert.equal("new", warm(get, "/file").body)
      os.remove(get.dir / "public/file")
      assert.equal(404, get("/file").status)
    end)

    it("shares a look-up only among requests that came before it began", function()
      local dir <close> = folder()
      dir:put("file", "old")
      local files, stat, stats, late = http.files(dir.path), fs.stat, 0, nil
      local get = ev.async(function()
        local _, headers, body = files { method = "GET", target = "/file", headers = {} }
        return { headers = headers, body = body }
      end)
      local _ <close> = helpers.on_close(function()
        fs.stat = stat
      end)
      function fs.stat(...)
        stats = stats + 1
        late = late or get()
        return stat(...)
      end
      local early = await(ev.spawn(function()
        local cancelled, others = get(), { get(), get() }
        cancelled:cancel()
        return ev.await_all(others)
      end))
      assert.same({ "old", "old", "old" }, { early[1].body, early[2].body, await(late).body })
      assert.equal(2, stats)
      assert.not_equal(early[1].headers, early[2].headers)
    end)
  end)
end)

describe("http.files", function()
  it("keeps a bounded amount in memory", function()
    local dir <close> = folder()
    dir:put("0", ("x"):rep(256 << 10))
    dir:shell "for name in $(seq 150); do ln 0 $name; done"
    local files = http.files(dir.path)
    collectgarbage()
    local before = collectgarbage "count"
    for name = 1, 150 do
      assert.equal(200, files { method = "GET", target = "/" .. name, headers = {} })
      if name % 15 == 0 then
        collectgarbage()
        assert.is_true(collectgarbage "count" - before < 18 << 10)
      end
    end
  end)

  it("leaves no file open, and gives 503 when it cannot open one", function()
    local dir <close> = folder()
    dir:put("large", LARGE)
    local source = [[
      local files, held = require("evloop.http").files(dir), {}
      local function get(headers)
        return (files { method = "GET", target = "/large", headers = headers })
      end
      collectgarbage "stop"
      print(get { ["if-none-match"] = "*" })
      assert(os.execute "prlimit --pid $PPID --nofile=64")
      for _ = 1, 100 do assert(get { range = "bytes=-0" } == 416) end
      repeat held[#held + 1] = io.open(dir .. "/large") or false until not held[#held]
      print(get {})
      for index = 1, #held - 1 do held[index]:close() end
    ]]
    assert.equal("304\n503\n", (programs.output(dir:script(source))))
  end)

  it("refuses what is not a path", function()
    assert.matches("string expected", helpers.failure_of(http.files))
    assert.matches("the path is empty", helpers.failure_of(http.files, ""))
  end)
end)

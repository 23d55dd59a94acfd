-- http.serve as other people's clients see it.
local ev = require "evloop"
local process = require "evloop.process"
local secure = require "spec.support.secure"
local serving = require "spec.http.server.serving"

local await = ev.await

local LARGE = ("0123456789abcdef"):rep(1 << 17)

local function handle(request)
  if request.path == "/parts" then
    return 200,
      { ["set-cookie"] = { "a=1", "b=2" } },
      function(out)
        await(out:write "one ")
        await(ev.sleep(1))
        await(out:write "two")
      end
  elseif request.path == "/mirror" then
    return 200, nil, request.body
  elseif request.path == "/port" then
    return 200, nil, select(2, request:peer()) .. "\n"
  elseif request.path == "/unchanged" then
    return 304, { etag = '"1"' }
  end
  return serving.echo(request)
end

local function run(command)
  command.env = { LD_PRELOAD = false, http_proxy = false, https_proxy = false, no_proxy = false }
  local result = await(ev.timeout(process.run(command), 60000))
  assert(result.code == 0, result.stderr)
  return result.stdout
end

local NODE_CLIENT = [[
const [url, ca] = process.argv.slice(1);
const client = require(url.split(":")[0]);
const agent = new client.Agent({ keepAlive: true, ca: require("fs").readFileSync(ca) });
const ask = (path, options = {}, send = (request) => request.end()) =>
  new Promise((resolve, reject) => {
    const request = client.request(url + path, { agent, ...options }, async (reply) => {
      let body = "";
      for await (const chunk of reply) body += chunk;
      const { statusCode, headers } = reply;
      console.log(statusCode, request.reusedSocket, headers["set-cookie"]?.length ?? 0, body);
      resolve();
    });
    send(request.on("error", reject));
  });
(async () => {
  await ask("/a b");
  await ask("/parts");
  await ask("/head", { method: "HEAD" });
  await ask("/unchanged");
  await ask("/up", { method: "PUT" }, (request) => request.write("1", () => request.end("2")));
  const expecting = { method: "POST", headers: { expect: "100-continue" } };
  await ask("/mirror", expecting, (request) => request.on("continue", () => request.end("sent")));
  agent.destroy();
})();
]]

describe("http.serve", function()
  secure.each_mode(function()
    serving.forbid_reports()

    for _, scheme in ipairs { "http", "https" } do
      local function start(options)
        options = options or {}
        options.tls = scheme == "https" and secure.identity "server" or nil
        local server = serving.start(handle, options)
        return server, ("%s://localhost:%d"):format(scheme, select(2, server:address()))
      end

      local function curl(...)
        return run { "curl", "-q", "-sS", "-4", "--cacert", secure.dir / "ca.pem", ... }
      end

      it("serves curl over " .. scheme, function()
        local server <close>, url = start { max_body = #LARGE }
        assert.equal("/a bone two", curl(url .. "/a%20b", url .. "/parts"))
        assert.equal("one two", curl("--http1.0", "--no-alpn", url .. "/parts"))
        assert.matches("^(%d+\n)%1$", curl(url .. "/port", url .. "/port"))
        assert.matches("Content%-Length: 2\r\n\r\n$", curl("--head", url .. "/a"))

        secure.dir:put("upload", LARGE)
        local upload = "@" .. secure.dir / "upload"
        assert.is_true(LARGE == curl("--data-binary", upload, url .. "/mirror"))
        local chunked = "Transfer-Encoding: chunked"
        assert.is_true("/" .. LARGE == curl("-H", chunked, "--data-binary", upload, url))

        secure.dir:put("upload", LARGE:rep(4))
        for _, header in ipairs { "Expect: 100-continue", "Expect:", chunked } do
          assert.equal("Content Too Large\n", curl("-H", header, "--data-binary", upload, url))
        end
        await(server:close())
      end)

      it("serves Node's client over " .. scheme, function()
        local server <close>, url = start()
        assert.equal(
          "200 false 0 /a b\n200 true 2 one two\n200 true 0 \n304 true 0 \n200 true 0 /up12\n"
            .. "200 true 0 sent\n",
          run {
            "node",
            "--dns-result-order=ipv4first",
            "-e",
            NODE_CLIENT,
            url,
            secure.dir / "ca.pem",
          }
        )
        await(server:close())
      end)
    end

    it("serves wrk, plain and pipelined, without an error", function()
      local server <close> = serving.start(handle)
      local url = ("http://%s:%d/parts"):format(server:address())
      secure.dir:put("pipeline.lua", 'function request() return wrk.format("GET", "/"):rep(16) end')
      local wrk = { "wrk", "-t1", "-c8", "-d1s", "--timeout", "30s", url }
      local commands =
        { wrk, table.move(wrk, 2, #wrk, 4, { "wrk", "-s", secure.dir / "pipeline.lua" }) }
      for _, output in ipairs(await(ev.map(commands, run))) do
        assert.matches("[1-9]%d* requests in", output)
        assert.not_matches("Socket errors", output)
        assert.not_matches("Non-2xx", output, 1, true)
      end
    end)
  end)
end)

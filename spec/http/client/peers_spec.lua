-- The client against nginx and Node, directly and through a proxy that Node runs.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local process = require "evloop.process"
local programs = require "spec.support.programs"
local services = require "spec.support.services"
local upgrade = require("evloop.http.client").upgrade

local await, failure_of = ev.await, helpers.failure_of

-- The proxy reaches only this script's ports and nginx's, which are its arguments.
local NODE = [[
const fs = require('fs'), http = require('http'), https = require('https'), net = require('net');
const zlib = require('zlib'), [dir, ...allowed] = process.argv.slice(1);
const large = fs.readFileSync(dir + '/large');
function serve(request, response) {
  const url = new URL(request.url, 'http://localhost'), socket = request.socket;
  const end = (status, headers, body) => response.writeHead(status, headers).end(body);
  switch (url.pathname) {
    case '/hello': return response.end('hello over ' + (socket.encrypted ? 'https' : 'http'));
    case '/large':
      if (request.headers['if-none-match'] == '"v"') return end(304, { 'Content-Length': 1800000 });
      return end(200, { ETag: '"v"', 'Content-Length': large.length }, large);
    case '/chunked': response.write(large.subarray(0, 5)); return response.end(large.subarray(5));
    case '/gzip': return end(200, { 'Content-Encoding': 'gzip' }, zlib.gzipSync(large));
    case '/moved': return end(302, { Location: url.searchParams.get('to') || 'hello' }, 'moved');
    case '/hints': response.writeProcessing(); response.writeEarlyHints({ link: '</a>; rel=a' });
    case '/echo': return request.pipe(response);
    case '/port': return response.end(String(socket.remotePort));
    case '/who': return response.end(socket.getPeerCertificate().subject?.CN ?? 'nobody');
    case '/headers': return response.end(request.rawHeaders.join(' '));
  }
}
const read = name => fs.readFileSync(dir + '/' + name);
const secure = { cert: read('server.pem'), key: read('server.key'), ca: read('ca.pem'),
  requestCert: true, rejectUnauthorized: false };
const admits = request => request.headers['proxy-authorization'] == 'Basic ' + btoa('me:p@ss');
let count = 0;
const proxy = http.createServer((request, response) => {
  if (request.url == '/count') return response.end(String(count));
  const { port, pathname, search } = new URL(request.url), { method, headers } = request;
  if (!admits(request) || !allowed.includes(port)) return response.writeHead(407).end();
  count++;
  delete headers['proxy-authorization'];
  request.pipe(http.request({ host: '127.0.0.1', port, path: pathname + search, method, headers },
    answer => answer.pipe(response.writeHead(answer.statusCode, answer.headers))));
}).on('connect', (request, near) => {
  const port = request.url.split(':')[1];
  near.on('error', () => {});
  if (!admits(request) || !allowed.includes(port)) return near.end('HTTP/1.1 407 No\r\n\r\n');
  count++;
  const far = net.connect({ host: '127.0.0.1', port, noDelay: true });
  far.on('error', () => near.destroy());
  near.write('HTTP/1.1 200 OK\r\n\r\n');
  near.on('close', () => far.destroy()).pipe(far).pipe(near);
});
const servers = [http.createServer(serve), https.createServer(secure, serve),
  https.createServer(secure, serve), proxy];
servers[0].on('upgrade', (request, socket) => socket.on('error', () => {})
  .end('HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\nswitched'));
Promise.all(servers.map(server => new Promise(done => {
  server.keepAliveTimeout = 0;
  server.listen(0, '127.0.0.1', () => done(String(server.address().port)));
}))).then(ports => { allowed.push(...ports); console.log(ports.join(' ')); });
process.stdin.on('end', process.exit).resume();
]]

describe("the client", function()
  local nginx, node, large, trust, urls

  lazy_setup(function()
    nginx = services.nginx()
    large, trust = nginx.dir:get "large", { ca_file = nginx.dir / "ca.pem" }
    local command = { "node", "-e", NODE, nginx.dir.path, nginx.port, nginx.secure_port }
    command.env, command.stdin, command.stdout = { LD_PRELOAD = false }, "pipe", "pipe"
    node = process.spawn(command):unref()
    local plain, secure, other, proxy = await(node.stdout:read_line()):match(("(%d+)"):rep(4, " "))
    urls = {
      nginx = "http://127.0.0.1:" .. nginx.port,
      secure_nginx = "https://localhost:" .. nginx.secure_port,
      node = "http://localhost:" .. plain,
      secure_node = "https://127.0.0.1:" .. secure,
      other_node = "https://127.0.0.1:" .. other,
      proxy = "http://me:p%40ss@127.0.0.1:" .. proxy,
    }
  end)

  lazy_teardown(function()
    local _ <close> = nginx
    await(node:close())
  end)

  local function proxied()
    local direct <close> = http.client { proxy = false }
    return tonumber(await(direct:request(urls.proxy .. "/count")).body)
  end

  helpers.each_mode(function(mode)
    local client

    local function get(request)
      return await(client:request(request))
    end

    before_each(function()
      client = http.client { proxy = false, tls = trust }
    end)

    after_each(function()
      client:close()
    end)

    for _, name in ipairs { "nginx", "secure_nginx", "node", "secure_node" } do
      for _, way in ipairs { "directly", "through a proxy" } do
        it(("gets each kind of response from %s, %s"):format(name, way), function()
          local base, before = urls[name], proxied()
          client = http.client { proxy = way ~= "directly" and urls.proxy, tls = trust }
          local response = get(base .. "/moved")
          assert.same({ 200, base .. "/hello" }, { response.status, response.url })
          assert.equal("hello over " .. base:match "%a+", response.body)
          assert.is_true(large == get(base .. "/large").body)
          assert.is_true(large == get(base .. "/gzip").body)

          response = get { url = base .. "/chunked", stream = true }
          local body <close> = response.body
          assert.equal("chunked", response.headers["transfer-encoding"])
          assert.is_true(large == await(body:read_all()))

          response = get { url = base .. "/large", method = "HEAD" }
          assert.same({ "", "1800000" }, { response.body, response.headers["content-length"] })
          local headers = { ["If-None-Match"] = response.headers.etag }
          response = get { url = base .. "/large", headers = headers }
          assert.same({ 304, "" }, { response.status, response.body })

          -- Both answer this with 100 first, and Node with 102 and 103 too.
          local target = name:find "nginx" and "/put/" .. name or "/hints"
          response = get {
            url = base .. target,
            method = "PUT",
            headers = { Expect = "100-continue" },
            body = function(out)
              await(out:write(large))
            end,
          }
          assert.is_true(large == (name:find "nginx" and get(base .. target) or response).body)
          assert.equal(way ~= "directly", proxied() > before)
        end)
      end
    end

    it("decodes gzip within max_body", function()
      for _, base in ipairs { urls.nginx, urls.node } do
        -- The compressed body is far shorter than this limit.
        local request = { url = base .. "/gzip", max_body = #large - 1 }
        assert.equal("limit", failure_of(client:request(request)).code)
        request.max_body = #large
        assert.is_nil(get(request).headers["content-encoding"])
      end
    end)

    it("shares a connection only under the same TLS settings and proxy", function()
      local url, ports = urls.secure_node .. "/port", {}
      for _, request in ipairs {
        {},
        { tls = { verify = false } },
        { tls = { certificate = nginx.dir / "client.pem", key = nginx.dir / "client.key" } },
        { proxy = urls.proxy },
      } do
        request.url = url
        local port = get(request).body
        assert.is_nil(ports[port])
        assert.equal(port, get(request).body)
        ports[port] = true
      end
      local distrustful = { url = url, tls = { ca_file = nginx.dir / "other-ca.pem" } }
      assert.equal("tls", failure_of(client:request(distrustful)).code)
      local renamed = { url = url, tls = { host = "other.test" } }
      assert.equal("tls", failure_of(client:request(renamed)).code)
    end)

    it("shows its certificate to no other origin, and never goes from https to http", function()
      local function follow(to)
        local tls = { certificate = nginx.dir / "client.pem", key = nginx.dir / "client.key" }
        return client:request { url = urls.secure_node .. "/moved", query = { to = to }, tls = tls }
      end
      assert.equal("client", await(follow "/who").body)
      assert.equal("nobody", await(follow(urls.other_node .. "/who")).body)
      assert.matches("from https to http", failure_of(follow(urls.node)).message)
      assert.equal("hello over https", get(urls.nginx .. "/secured").body)
    end)

    it("gives a proxy's credentials only to the proxy, and tells of its refusal", function()
      local headers = get({ url = urls.secure_node .. "/headers", proxy = urls.proxy }).body
      assert.is_nil(headers:find "Authorization")
      local anonymous = urls.proxy:match "@(.*)"
      assert.equal(407, get({ url = urls.node, proxy = anonymous }).status)
      local err = failure_of(client:request { url = urls.secure_node, proxy = anonymous })
      assert.same({ "proxy", 407 }, { err.code, err.status })
    end)

    it("upgrades a connection, through a tunnel too", function()
      for _, proxy in ipairs { false, urls.proxy } do
        local given = { headers = { upgrade = "x" }, proxy = proxy }
        local response, stream = upgrade("ws" .. urls.node:sub(5), given)
        local _ <close> = stream
        assert.same({ 101, "switched" }, { response.status, await(stream:read_all()) })
      end
    end)

    it("heeds the environment's proxies and exceptions", function()
      local source = ([[
        local ev, http = require "evloop", require "evloop.http"
        if %q == "background" then ev.event_loop_start() end
        for _, url in ipairs { %q, %q } do
          local request = http.request { url = url .. "/hello", tls = { ca_file = %q } }
          assert(ev.await(request).status == 200)
        end
      ]]):format(mode, urls.node, urls.secure_node, trust.ca_file)
      for _, case in ipairs {
        { 2, { http_proxy = urls.proxy, https_proxy = urls.proxy } },
        { 1, { HTTP_PROXY = urls.proxy, HTTPS_PROXY = urls.proxy } },
        {
          1,
          { http_proxy = urls.proxy, https_proxy = urls.proxy, no_proxy = "a.test, 127.0.0.0/8" },
        },
      } do
        local before, lua = proxied(), os.getenv "EVLOOP_LUA" or "lua5.4"
        local result = await(process.run { lua, "-e", source, env = case[2] })
        assert.same({ code = 0, stdout = "", stderr = "" }, result)
        assert.equal(case[1], proxied() - before)
      end
    end)

    it(
      "leaves its idle connections to the parent of a fork #unchecked #threads_after_fork",
      function()
        local source = ([[
        local client = require("evloop.http").client { tls = { ca_file = %q } }
        local function port() return ev.await(client:request(%q)).body end
        local first = port()
        ev.event_loop_stop()
        local pid = sys.fork()
        if pid == 0 then
          sys.alarm(20)
          os.exit(port() ~= first and 7, true)
        end
        print(sys.waitpid(pid))
        print(port() == first)
      ]]):format(trust.ca_file, urls.secure_node .. "/port")
        assert.equal("exit\t7\ntrue\n", (programs.output(source, mode)))
      end
    )
  end)
end)

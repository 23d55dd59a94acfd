-- For the TLS workloads: a server and its clients in one loop, with the same certificates, on each
-- library. `serve(stream)` and `talk(stream)` run at the two ends of `count` connections.

local certificates = require "spec.support.certificates"
local meter = require "support.meter"

local HOST = "127.0.0.1"

local securing = {}

---Elapsed nanoseconds for each connection. On both libraries, that includes reading the files.
---Handshakes are full ones, unless `resume` is true.
function securing.evloop(count, serve, talk, resume)
  local ev, net, tls = require "evloop", require "evloop.net", require "evloop.tls"
  local dir <close> = certificates()
  local server = { server = true, certificate = dir / "server.pem", key = dir / "server.key" }
  local client = { host = "localhost", ca_file = dir / "ca.pem" }
  server.resume, client.resume = resume or false, resume or false
  return meter.elapsed_ns(count, function()
    ev.run(function()
      local listener <close> = net.listen { host = HOST }
      local _, port = listener:address()
      listener:serve(function(stream)
        serve(ev.await(tls.wrap(stream, server)))
      end)
      for _ = 1, count do
        local stream <close> = ev.await(tls.connect(HOST, port, client))
        talk(stream)
      end
    end)
  end)
end

local function cqueues_contexts(dir)
  local context = require "openssl.ssl.context"
  local server, client = context.new("TLS", true), context.new("TLS", false)
  server:setCertificate(require("openssl.x509").new(dir:get "server.pem"))
  server:setPrivateKey(require("openssl.pkey").new(dir:get "server.key"))
  server:setOptions(context.OP_NO_TICKET)
  client:getStore():add(dir / "ca.pem")
  client:setVerify(context.VERIFY_PEER)
  local expected = require("openssl.x509.verify_param").new()
  expected:setHost "localhost"
  client:setParam(expected)
  return server, client
end

local function secured(socket, context)
  socket:setmode("b", "bn")
  socket:setbufsiz(65536, 65536)
  assert(socket:starttls(context))
  return socket
end

function securing.cqueues(count, serve, talk)
  local socket, queue = require "cqueues.socket", require("cqueues").new()
  local dir <close> = certificates()
  require "openssl.ssl.context"
  return meter.elapsed_ns(count, function()
    local server, client = cqueues_contexts(dir)
    local listener = assert(socket.listen({ host = HOST, port = 0, nodelay = true }):listen())
    local _, _, port = listener:localname()
    queue:wrap(function()
      for _ = 1, count do
        local stream = secured(listener:accept { nodelay = true }, server)
        serve(stream)
        stream:close()
      end
    end)
    queue:wrap(function()
      for _ = 1, count do
        local where = { host = HOST, port = port, nodelay = true, sendname = "localhost" }
        local stream = secured(socket.connect(where), client)
        talk(stream)
        stream:close()
      end
    end)
    assert(queue:loop())
  end)
end

return securing

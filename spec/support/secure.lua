-- TLS streams on loopback, with the certificates of spec.support.certificates.
local busted = require "busted"
local certificates = require "spec.support.certificates"
local ev = require "evloop"
local sockets = require "spec.support.sockets"
local tls = require "evloop.tls"

local secure = {}

--- As `sockets.each_mode`, with the certificates in the folder `secure.dir`.
function secure.each_mode(declare)
  busted.setup(function()
    secure.dir = certificates()
  end)
  busted.teardown(function()
    local _ <close> = secure.dir
  end)
  sockets.each_mode(declare)
end

local function merged(defaults, changes)
  for name, value in pairs(changes or {}) do
    defaults[name] = value
  end
  return defaults
end

--- Options that present the certificate of this name.
function secure.identity(name, changes)
  local stem = secure.dir / name
  return merged({ certificate = stem .. ".pem", key = stem .. ".key" }, changes)
end

--- Options for a server, and for a client that trusts it.
function secure.server(changes)
  return merged(secure.identity("server", { server = true }), changes)
end

function secure.client(changes)
  return merged({ host = "localhost", ca_file = secure.dir / "ca.pem" }, changes)
end

--- Shakes hands over a new connection, and returns each end's stream or error, the client's first.
function secure.attempt(client_changes, server_changes, where)
  local client, server = sockets.pair(where)
  local outcomes = ev.await(ev.await_all_settled {
    tls.wrap(client, secure.client(client_changes)),
    tls.wrap(server, secure.server(server_changes)),
  })
  return outcomes[1].value, outcomes[2].value
end

--- The same, for a handshake that must succeed.
function secure.pair(...)
  local client, server = secure.attempt(...)
  assert(type(client) == "userdata", client)
  assert(type(server) == "userdata", server)
  return client, server
end

--- Raises unless `err` is an error object with this code, and this text in its message.
function secure.expect_error(code, text, err)
  if type(err) ~= "table" or err.code ~= code or not err.message:find(text, 1, true) then
    error(("expected %s with '%s', but got %s"):format(code, text, err), 2)
  end
end

return secure

-- TLS, and streams that move to another thread.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local secure = require "spec.support.secure"
local sockets = require "spec.support.sockets"
local tls = require "evloop.tls"
local worker = require "evloop.worker"

local await = ev.await

describe("a stream that is to move", function()
  secure.each_mode(function()
    it("is refused if it has TLS, and left whole", function()
      local channel, client, server = worker.channel(), secure.pair()
      assert.matches("cannot move.*TLS", helpers.failure_of(channel.send, channel, server))
      server:write "secret\n"
      assert.equal("secret", await(client:read_line()))
    end)

    it("can be given TLS on the other thread", function()
      local pool <close>, client, server = worker.pool(1), sockets.pair()
      local job = pool:work(function(moved, options)
        local stream <close> = await(tls.wrap(moved, options))
        stream:write "secret"
      end, server, secure.server())
      assert.equal("secret", await(await(tls.wrap(client, secure.client())):read_all()))
      await(job)
    end)
  end)
end)

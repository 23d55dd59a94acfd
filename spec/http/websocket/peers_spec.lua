-- evloop.websocket against Python's websockets and Node's ws, as a server and as a client.
local helpers = require "spec.support.helpers"
local process = require "evloop.process"
local scenes = require "spec.http.websocket.scenes"
local websocket = require "evloop.websocket"

local await = scenes.await

local PEERS = {
  ["Python's websockets"] = { "/usr/bin/python3", "spec/http/websocket/peer.py" },
  ["Node's ws"] = { "node", "spec/http/websocket/peer.js" },
}

local function start(command, url)
  return process.spawn {
    command[1],
    command[2],
    url,
    env = { LD_PRELOAD = false, NODE_PATH = "/usr/share/nodejs", no_proxy = "*" },
    stdout = "pipe",
  }
end

helpers.each_mode(function()
  for name, command in pairs(PEERS) do
    it(name .. " is served", function()
      local ending
      local server <close>, url = scenes.serve(function(ws)
        scenes.echo(ws)
        ending = { ws.close_code, ws.close_reason }
      end, { protocols = { "chat" } })
      local child <close> = start(command, url)
      assert.equal("chat 4000\n", await(child.stdout:read_all()))
      await(server:close())
      assert.same({ 4000, "done" }, ending)
    end)

    it(name .. " serves", function()
      local child <close> = start(command)
      local url = "ws://127.0.0.1:" .. await(child.stdout:read_line())
      local ws <close> = await(websocket.connect(url, { protocols = { "old", "chat" } }))
      assert.equal("chat", ws.protocol)
      assert.equal("in three parts", (await(ws:receive())))
      for _, sent in ipairs {
        { "", "text" },
        { "é€😀", "text" },
        { "\0\xff", "binary" },
        { ("é"):rep(70000), "text" },
        { ("\0\xff\x80"):rep(700000), "binary" },
      } do
        await(ws:send(sent[1], sent[2]))
        local message, kind = await(ws:receive())
        assert.is_true(message == sent[1] and kind == sent[2])
      end
      await(ws:close(4000, "done"))
      assert.equal(4000, ws.close_code)
      assert.equal("4000 done", await(child.stdout:read_line()))
    end)
  end
end)

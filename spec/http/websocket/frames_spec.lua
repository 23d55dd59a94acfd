-- What a WebSocket of either side makes of frames, good and bad.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local scenes = require "spec.http.websocket.scenes"

local await = scenes.await

local function close_payload(code, reason)
  return (">I2"):pack(code) .. (reason or "")
end

-- Each has the code that it earns, and frames: a first byte, a payload and maybe a claimed size.
local BAD = {
  ["the first reserved bit"] = { 1002, { 0xc1, "a" } },
  ["the second reserved bit"] = { 1002, { 0xa2, "a" } },
  ["the third reserved bit, on a ping"] = { 1002, { 0x99, "" } },
  ["an unknown data opcode"] = { 1002, { 0x83, "" } },
  ["an unknown control opcode"] = { 1002, { 0x8b, "" } },
  ["a fragment of nothing"] = { 1002, { 0x80, "a" } },
  ["a message inside another"] = { 1002, { 0x01, "a" }, { 0x81, "b" } },
  ["a fragmented ping"] = { 1002, { 0x09, "a" } },
  ["a ping of 126 bytes"] = { 1002, { 0x89, ("a"):rep(126) } },
  ["a close of one byte"] = { 1002, { 0x88, "\3" } },
  ["a close reason that is not UTF-8"] = { 1007, { 0x88, close_payload(1000, "\xff") } },
  ["a stray continuation byte"] = { 1007, { 0x81, ("a"):rep(40) .. "\x80" .. ("a"):rep(40) } },
  ["an overlong form of two bytes"] = { 1007, { 0x81, "\xc0\xaf" } },
  ["an overlong form of three bytes"] = { 1007, { 0x81, "\xe0\x9f\xbf" } },
  ["an overlong form of four bytes"] = { 1007, { 0x81, "\xf0\x8f\xbf\xbf" } },
  ["a surrogate"] = { 1007, { 0x81, "\xed\xa0\x80" } },
  ["a text that ends inside a character"] = { 1007, { 0x01, "\xe2\x82" }, { 0x80, "" } },
  ["U+110000, before its message ends"] = { 1007, { 0x01, "\xf4" }, { 0x00, "\x90" } },
  ["bad UTF-8, before its frame ends"] = { 1007, { 0x81, "\xff", 1000 } },
  ["a frame past 16 MiB, by its header"] = { 1009, { 0x82, "", (16 << 20) + 1 } },
  ["fragments that add up past 16 MiB"] = { 1009, { 0x02, "a" }, { 0x80, "", 16 << 20 } },
  ["a size of 2^64 - 1"] = { 1009, { 0x02, "a" }, { 0x80, "", -1 } },
}
for _, code in ipairs { 0, 999, 1004, 1005, 1006, 1015, 2999, 5000 } do
  BAD["the close code " .. code] = { 1002, { 0x88, close_payload(code) } }
end

local function declare(side)
  it("reads and writes each form of size", function()
    local peer <close>, ws = scenes.pair(side)
    for _, size in ipairs { 0, 1, 125, 126, 1024, 1025, 65535, 65536 } do
      local message = ("0123456"):rep(size):sub(1, size)
      peer:send(0x82, message)
      assert.same({ message, "binary" }, { await(ws:receive()) })
      ws:send(message)
      assert.same({ 0x81, message }, { table.unpack({ peer:read() }, 1, 2) })
    end
  end)

  it("joins fragments that come byte by byte, and answers the pings between them", function()
    local peer <close>, ws = scenes.pair(side)
    local text = "é€\u{d7ff}\u{10ffff}\0"
    local bytes = peer:frame(0x01, text:sub(1, 3))
      .. peer:frame(0x89, "between")
      .. peer:frame(0x00, "")
      .. peer:frame(0x8a, "unasked")
      .. peer:frame(0x80, text:sub(4))
    for byte in bytes:gmatch "." do
      peer.stream:write(byte)
      await(ev.sleep(0))
    end
    assert.same({ text, "text" }, { await(ws:receive()) })
    assert.same({ 0x8a, "between" }, { table.unpack({ peer:read() }, 1, 2) })
  end)

  it("takes a million tiny fragments in linear time", function()
    local peer <close>, ws = scenes.pair(side)
    local count = helpers.sanitized and 100000 or 1000000
    peer:send(0x01, "")
    peer.stream:write((peer:frame(0x00, "é") .. peer:frame(0x00, "")):rep(count))
    peer:send(0x80, "")
    assert.is_true(("é"):rep(count) == await(ws:receive()))
  end)

  it("takes a message of exactly max_message, and no fragment more", function()
    local peer <close>, ws = scenes.pair(side, { max_message = 100 })
    peer:send(0x82, ("a"):rep(100))
    assert.equal(100, #await(ws:receive()))
    peer.stream:write(peer:frame(0x02, "a") .. peer:frame(0x00, "a"):rep(100))
    assert.equal(1009, (peer:read_close()))
  end)

  it("gives no whole frame past max_message to somebody who waits", function()
    local peer <close>, ws = scenes.pair(side, { max_message = 100 })
    local receiving = ev.spawn(await, ws:receive())
    peer:send(0x82, ("a"):rep(101))
    assert.is_nil(await(receiving))
    assert.equal(1009, ws.close_code)
  end)

  it("refuses a frame that is masked as its own are", function()
    local peer <close>, ws = scenes.pair(side)
    peer.stream:write(scenes.frame(0x81, "a", side == "client"))
    assert.equal(1002, (peer:read_close()))
    assert.is_nil(await(ws:receive()))
    assert.matches("mask", ws.close_reason)
  end)

  for name, case in pairs(BAD) do
    it(("closes with %d for %s"):format(case[1], name), function()
      local peer <close>, ws = scenes.pair(side)
      peer:send(0x81, "before")
      for index = 2, #case do
        peer:send(table.unpack(case[index]))
      end
      assert.equal(case[1], (peer:read_close()))
      assert.is_nil(await(peer.stream:read()))
      assert.equal("before", (await(ws:receive())))
      assert.is_nil(await(ws:receive()))
      assert.equal(case[1], ws.close_code)
    end)
  end

  it("refuses each of those while somebody waits to receive", function()
    for name, case in pairs(BAD) do
      local peer <close>, ws = scenes.pair(side)
      local receiving = ev.spawn(await, ws:receive())
      for index = 2, #case do
        peer:send(table.unpack(case[index]))
        await(ev.sleep(0))
      end
      assert.equal(case[1], peer:read_close(), name)
      assert.is_nil(await(receiving), name)
    end
  end)

  it("drops a message that comes after its close, though somebody waits", function()
    local peer <close>, ws = scenes.pair(side)
    local receiving = ev.spawn(await, ws:receive())
    ws:close()
    peer:read_close()
    peer:send(0x81, "late")
    peer:send(0x88, "")
    assert.is_nil(await(receiving))
  end)

  it("echoes each valid close code, and ignores what follows", function()
    for _, code in ipairs { 1000, 1003, 1007, 1014, 3000, 4999, 1005 } do
      local peer <close>, ws = scenes.pair(side)
      local reason = code == 1005 and "" or "adiós"
      peer.stream:write(
        peer:frame(0x88, code == 1005 and "" or close_payload(code, reason)),
        peer:frame(0x81, "late")
      )
      assert.is_nil(await(ws:receive()))
      assert.same({ code, reason }, { ws.close_code, ws.close_reason })
      assert.equal(code, peer:read_close() or 1005)
      assert.is_nil(await(peer.stream:read()))
    end
  end)

  it("gives 1006 if the peer leaves inside a message, and reports no send", function()
    for _, how in ipairs { "close", "abort" } do
      local peer <close>, ws = scenes.pair(side)
      peer:send(0x81, "half", 100)
      peer.stream[how](peer.stream)
      ws:send "to nobody"
      assert.is_nil(await(ws:receive()))
      assert.equal(1006, ws.close_code)
      ws:send "to nobody"
      assert.equal("closed", helpers.failure_of(ws:send "again").code)
    end
  end)

  it("answers a ping behind messages that nobody receives", function()
    local peer <close>, ws = scenes.pair(side)
    peer:send(0x82, ("a"):rep(100000))
    peer:send(0x89, "first")
    assert.equal("first", (select(2, peer:read())))
    await(ws:receive())
    for _ = 1, 100 do
      peer:send(0x81, "unread")
    end
    peer:send(0x89, "second")
    assert.equal("second", (select(2, peer:read())))
  end)

  it("holds the peer back while the program does not receive, and loses nothing", function()
    local peer <close>, ws = scenes.pair(side)
    local frame, sent = peer:frame(0x82, ("a"):rep(60000)), 0
    repeat
      sent = sent + 1
      assert(sent < 1000, "the peer is never held back")
    until not pcall(ev.await, ev.timeout(peer.stream:write(frame), 50))
    peer:send(0x88, "")
    for _ in ev.each(ws, "receive") do
      sent = sent - 1
    end
    assert.equal(0, sent)
  end)

  it("closes in good order while it holds the peer back", function()
    local peer <close>, ws = scenes.pair(side, { close_timeout = math.huge })
    peer.stream:write(peer:frame(0x81, "unread"):rep(5000))
    await(ws:receive())
    local closed = ws:close(4000, "enough")
    assert.same({ 4000, "enough" }, { peer:read_close() })
    peer:send(0x88, close_payload(4000))
    await(closed)
    assert.equal(4000, ws.close_code)
  end)

  it("holds sends back, and keeps only the latest ping, while the peer does not read", function()
    local peer <close>, ws = scenes.pair(side)
    local large, sent = ("a"):rep(1 << 20), 0
    repeat
      sent = sent + 1
      assert(sent < 100, "a send is never held back")
    until not pcall(ev.await, ev.timeout(ws:send(large), 50))
    ws:send(large:rep(8)) -- more than the system may yet make room for
    peer.stream:write(peer:frame(0x89, "early"):rep(1000), peer:frame(0x89, "latest"))
    peer:send(0x81, "after the pings")
    await(ws:receive())
    await(peer.stream:read_exactly((sent + 8 << 20) + (sent + 1) * (side == "client" and 14 or 10)))
    assert.equal("early", (select(2, peer:read())))
    assert.equal("latest", (select(2, peer:read())))
  end)

  it("pings, and gives up on a peer that does not answer", function()
    local started = ev.now()
    local peer <close>, ws = scenes.pair(side, { ping_interval = 20 })
    assert.is_nil(await(ws:receive()))
    assert.is_true(ev.now() - started >= 40)
    assert.same({ 1006, "the peer did not answer a ping" }, { ws.close_code, ws.close_reason })
    assert.equal(0x89, (peer:read()))
  end)

  it("gives up on a peer that talks but never reads", function()
    local peer <close>, ws = scenes.pair(side, { ping_interval = 20 })
    ev.await(ev.spawn(function()
      ws:send(("a"):rep(16 << 20))
      while not ws.close_code and pcall(ev.await, peer:send(0x8a, "")) do
        ev.await(ev.sleep(1))
      end
    end))
    assert.is_nil(await(ws:receive()))
    assert.equal(1006, ws.close_code)
  end)

  it("gives up on a close that is not answered", function()
    local peer <close>, ws = scenes.pair(side, { close_timeout = 10 })
    await(ws:close())
    assert.equal(1000, (peer:read_close()))
    assert.equal(1006, ws.close_code)
  end)
end

helpers.each_mode(function()
  for _, side in ipairs { "server", "client" } do
    describe("a " .. side .. "'s WebSocket", function()
      declare(side)
    end)
  end

  it("a client's frames each get a fresh mask", function()
    local peer <close>, ws = scenes.pair "client"
    local seen, count = {}, 0
    for _ = 1, 300 do
      ws:send ""
      local _, _, mask = peer:read()
      count = seen[mask] and count or count + 1
      seen[mask] = true
    end
    assert.is_true(count >= 298)
  end)
end)

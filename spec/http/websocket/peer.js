// Node's ws as the other end. With a URL it is a client that checks an echo server. Without one it
// prints its port, and echoes for one client.
const assert = require("assert");
const { once } = require("events");
const WebSocket = require("ws");

function sendInParts(ws) {
  ws.send("in ", { fin: false });
  ws.ping("between");
  ws.send("three ", { fin: false });
  ws.send("parts");
}

async function client(url) {
  const ws = new WebSocket(url, ["old", "chat"]);
  await once(ws, "open");
  const large = Buffer.alloc(2 << 20, "00ff80", "hex");
  for (const message of ["", "é€😀", Buffer.from([0, 255]), "é".repeat(70000), large]) {
    ws.send(message);
    const [data, isBinary] = await once(ws, "message");
    assert.deepStrictEqual(isBinary ? data : data.toString(), message);
  }
  sendInParts(ws);
  const [[pong], [whole]] = await Promise.all([once(ws, "pong"), once(ws, "message")]);
  assert.deepStrictEqual([String(pong), String(whole)], ["between", "in three parts"]);
  ws.close(4000, "done");
  const [code] = await once(ws, "close");
  console.log(`${ws.protocol} ${code}`);
}

async function server() {
  const listener = new WebSocket.Server({ host: "127.0.0.1", port: 0, handleProtocols: () => "chat" });
  await once(listener, "listening");
  console.log(`${listener.address().port}`);
  const [ws] = await once(listener, "connection");
  ws.ping("there?");
  await once(ws, "pong");
  sendInParts(ws);
  ws.on("message", (data, binary) => ws.send(data, { binary }));
  const [code, reason] = await once(ws, "close");
  console.log(`${code} ${reason}`);
  listener.close();
}

process.argv[2] ? client(process.argv[2]) : server();

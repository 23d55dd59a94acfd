// Node's HTTP server, as the reference for differential_spec.lua. It prints its port, and then for
// each connection a line for each complete request, followed by "end" and its parser's verdict.
const http = require("http");

function record(request) {
  const message = { request, pieces: [] };
  request.socket.messages.push(message);
  request.on("data", (piece) => message.pieces.push(piece)).on("error", () => {});
}

function report(socket) {
  for (const { request, pieces } of socket.messages.filter(({ request }) => request.complete)) {
    const target = Buffer.from(request.url, "latin1").toString("hex");
    console.log(request.method, target, Buffer.concat(pieces).toString("hex"));
  }
  console.log("end", socket.verdict ?? "OK");
  socket.destroy();
}

const server = http.createServer(record).on("checkContinue", record).on("checkExpectation", record);
server.httpAllowHalfOpen = true;
server.on("clientError", (error, socket) => (socket.verdict ??= error.code));
server.on("connection", (socket) => {
  socket.messages = [];
  let reported = false;
  const finish = () => (reported ||= setImmediate(report, socket));
  socket.on("end", finish).on("close", finish);
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
process.stdin.on("end", () => process.exit()).resume();

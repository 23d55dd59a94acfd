// Node's versions of the servers in evloop_server.lua.
"use strict";

const fs = require("node:fs");
const path = require("node:path");

const [application, dir, secure] = process.argv.slice(2);

const READ_SIZE = 1 << 20;

function reply(response, status, text) {
  const length = Buffer.byteLength(text);
  response.writeHead(status, ["Content-Type", "text/plain", "Content-Length", length]);
  response.end(text);
}

function pathOf(request) {
  const query = request.url.indexOf("?");
  const raw = query < 0 ? request.url : request.url.slice(0, query);
  return raw.includes("%") ? decodeURIComponent(raw) : raw;
}

function echo(request, response) {
  reply(response, 200, `${pathOf(request)} ${request.headers["user-agent"]}`);
}

function sendFile(fd, stats, response) {
  response.writeHead(200, {
    "Content-Type": "application/octet-stream",
    "Content-Length": stats.size,
    "Last-Modified": stats.mtime.toUTCString(),
    ETag: `"${stats.mtimeMs}-${stats.size}"`,
  });
  if (stats.size > READ_SIZE) {
    const file = fs.createReadStream(null, { fd, highWaterMark: READ_SIZE });
    response.on("close", () => file.destroy());
    file.pipe(response);
  } else {
    fs.read(fd, Buffer.allocUnsafe(stats.size), 0, stats.size, 0, (error, _, bytes) => {
      if (error) throw error;
      fs.closeSync(fd);
      response.end(bytes);
    });
  }
}

function accept(server, onMessage) {
  const { WebSocketServer } = require("ws");
  const sockets = new WebSocketServer({ server, perMessageDeflate: false });
  return sockets.on("connection", (socket) => socket.on("message", onMessage));
}

const applications = {
  echo(server) {
    server.on("request", echo);
  },

  // Node has no router. This is a tree of segments, as in the fastest of its packages.
  routes(server) {
    const newNode = () => ({ children: new Map(), handlers: new Map() });
    const root = newNode();
    for (let index = 1; index <= 100; index++) {
      const name = `kind${index}`;
      let node = root;
      for (const segment of ["", "api", name, ":"]) {
        if (!node.children.has(segment)) node.children.set(segment, newNode());
        node = node.children.get(segment);
      }
      node.handlers.set("GET", (response, [id]) => reply(response, 200, `${name} ${id}`));
    }
    server.on("request", (request, response) => {
      const params = [];
      let node = root;
      for (const segment of pathOf(request).split("/")) {
        const literal = node?.children.get(segment);
        if (!literal) params.push(segment);
        node = literal ?? node?.children.get(":");
      }
      const handler = node?.handlers.get(request.method);
      if (handler) handler(response, params);
      else reply(response, 404, "Not Found");
    });
  },

  // Only the calls that may wait for the disk go to the thread pool.
  files(server) {
    server.on("request", (request, response) => {
      fs.open(dir + path.normalize(pathOf(request)), (error, fd) => {
        if (error) reply(response, 404, "Not Found");
        else sendFile(fd, fs.fstatSync(fd), response);
      });
    });
  },

  upload(server) {
    server.on("request", (request, response) => {
      const chunks = [];
      request.on("data", (chunk) => chunks.push(chunk));
      request.on("end", () => reply(response, 200, String(Buffer.concat(chunks).length)));
    });
  },

  websocket(server) {
    accept(server, function (message, binary) {
      this.send(message, { binary });
    });
  },

  broadcast(server) {
    const sockets = accept(server, (message, binary) => {
      const options = { binary };
      for (const member of sockets.clients) member.send(message, options);
    });
  },

  idle(server) {
    applications.websocket(server);
    server.on("request", (request, response) => {
      if (request.url === "/collect") global.gc();
      echo(request, response);
    });
  },
};

const server = secure
  ? require("node:https").createServer({
      cert: fs.readFileSync(`${dir}/server.pem`),
      key: fs.readFileSync(`${dir}/server.key`),
    })
  : require("node:http").createServer();
server.keepAliveTimeout = 0;
applications[application](server);
server.listen(0, "127.0.0.1", () => console.log(String(server.address().port)));

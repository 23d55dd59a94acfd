// Node's version of evloop_client.lua.
"use strict";

const http = require("node:http");
const readline = require("node:readline");

const [port, tasks, expected] = process.argv.slice(2);
const agent = new http.Agent({ keepAlive: true });
const options = { host: "127.0.0.1", port: Number(port), path: "/hello", agent };

function get(resolve) {
  http.get(options, (response) => {
    let body = "";
    response.on("data", (chunk) => (body += chunk));
    response.on("end", () => {
      if (response.statusCode !== 200 || body !== expected) throw new Error("wrong response");
      resolve();
    });
  });
}

readline.createInterface({ input: process.stdin }).on("line", async (line) => {
  const count = Number(line);
  let received = 0;
  async function task() {
    for (let i = 0; i < count; i++, received++) await new Promise(get);
  }
  await Promise.all(Array.from({ length: Number(tasks) }, task));
  console.log(String(received));
});

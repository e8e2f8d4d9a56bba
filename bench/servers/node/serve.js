// What the servers share. Each is run as: node FILE COUNT WINDOW_MS KEY_HEADER
const http = require("node:http");

const [count, windowMs, keyHeader] = process.argv.slice(2);

// serve listens on a free port of loopback, and prints the address.
function serve(handler) {
  const server = http.createServer(handler);
  server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));

  // Closing an idle connection could race with a request and lose it.
  server.keepAliveTimeout = 0;

  // Standard input ends when the parent does, however that happens.
  process.stdin.on("end", () => process.exit()).resume();
}

module.exports = { count: Number(count), windowMs: Number(windowMs), keyHeader: keyHeader.toLowerCase(), serve };

// Serves @fastify/rate-limit with its default headers and store.
const fastify = require("fastify");
const rateLimit = require("@fastify/rate-limit");
const { count, windowMs, keyHeader, serve } = require("./serve");

async function main() {
  const app = fastify();

  // The plugin limits only the routes that are added after it has loaded.
  await app.register(rateLimit, { max: count, timeWindow: windowMs, keyGenerator: (req) => req.headers[keyHeader] });
  app.get("/", async () => "ok");

  await app.ready();
  serve(app.routing);
}

main();

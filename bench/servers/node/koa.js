// Serves koa-ratelimit with its default headers and its memory store.
const Koa = require("koa");
const rateLimit = require("koa-ratelimit");
const { count, windowMs, keyHeader, serve } = require("./serve");

const app = new Koa();
app.use(rateLimit({ driver: "memory", db: new Map(), max: count, duration: windowMs, id: (ctx) => ctx.get(keyHeader) }));
app.use((ctx) => {
  ctx.body = "ok";
});

serve(app.callback());

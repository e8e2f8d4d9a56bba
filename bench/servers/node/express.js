// Serves express-rate-limit in each header mode, under a path of that name.
const express = require("express");
const { rateLimit } = require("express-rate-limit");
const { count, windowMs, keyHeader, serve } = require("./serve");

const app = express();

for (const mode of ["legacy", "draft-6", "draft-7", "draft-8"]) {
  const limiter = rateLimit({
    limit: count,
    windowMs,
    legacyHeaders: mode === "legacy",
    standardHeaders: mode !== "legacy" && mode,
    keyGenerator: (req) => req.get(keyHeader),
  });
  app.use(`/${mode}`, limiter, (req, res) => res.send("ok"));
}

serve(app);

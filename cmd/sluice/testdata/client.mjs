// Uses an API at the base URL in its argument, with Node's own fetch, and prints what it gets.
const base = process.argv[2];
const echoes = Array.from({ length: 5 }, async () => {
  const response = await fetch(`${base}/echo`, { method: "POST", body: "from node", headers: { "Sluice-Tenant": "web" } });
  return response.text();
});
console.log((await Promise.all(echoes)).join("\n"));

const events = await fetch(`${base}/events`);
for await (const event of events.body.pipeThrough(new TextDecoderStream())) {
  console.log(event.trim());
  await fetch(`${base}/next`);
}

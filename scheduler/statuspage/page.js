"use strict";

// Text from the status only ever becomes text nodes, so no key can add markup.

const refreshMs = 1000;
const timeoutMs = 5000;
const amberPart = 0.8; // a quota turns amber when this much of it is used
const separator = " › ";

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const e = document.createElement(tag);
  e.className = className;
  e.append(...children);
  return e;
}

function withAttributes(e, attributes) {
  Object.entries(attributes).forEach(([name, value]) => e.setAttribute(name, value));
  return e;
}

// fill replaces an element's children. It leaves alone those that are the same, so that text stays selected.
function fill(id, children) {
  const parent = byId(id);
  children.forEach((child, i) => {
    const old = parent.children[i];
    if (!old) {
      parent.append(child);
    } else if (!old.isEqualNode(child)) {
      old.replaceWith(child);
    }
  });
  [...parent.children].slice(children.length).forEach((extra) => extra.remove());
}

const inFull = new Intl.NumberFormat("en");
const inShort = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const number = (n) => (n < 1e6 ? inFull : inShort).format(n);
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);

// timeUntil returns text such as "3m 20s". It goes by the status's clock, since the browser's may differ.
function timeUntil(when, status) {
  const seconds = Math.max(Math.ceil((Date.parse(when) - Date.parse(status.time)) / 1000), 1);
  const amounts = [[seconds / 86400, "d"], [seconds / 3600 % 24, "h"], [seconds / 60 % 60, "m"], [seconds % 60, "s"]];
  const first = amounts.findIndex(([n]) => n >= 1);
  return amounts.slice(first, first + 2).filter(([n]) => n >= 1).map(([n, unit]) => Math.floor(n) + unit).join(" ");
}

// placeName isolates each word, so that a key in a right-to-left script does not reorder its neighbours.
function placeName(where) {
  return where.split(separator).flatMap((word) => [separator, element("bdi", "", word)]).slice(1);
}

function headline(status) {
  if (status.queued > 0) {
    const ending = status.queue_ends
      ? `The queue should end in about ${timeUntil(status.queue_ends, status)}, if no more jobs arrive.`
      : "The queue cannot end until work is resumed.";
    return status.waiting
      ? [capitalized(status.waiting), ending]
      : ["No limit is holding the queue", "Its jobs are about to start, or are waiting to be tried again."];
  }
  if (status.running > 0) {
    return ["Nothing is waiting", "Every job has started."];
  }
  return ["Idle", status.finished + status.failed > 0 ? "Nothing is queued or running." : "No job has been submitted yet."];
}

function showOverview(status) {
  const [lead, detail] = headline(status);
  byId("overview").classList.toggle("held", Boolean(status.waiting));
  fill("headline", [element("p", "lead", lead), element("p", "", detail)]);
  fill("totals", ["queued", "running", "finished", "failed", "retried", "refused"].map((count) =>
    element("div", "", element("dt", "", capitalized(count)), element("dd", "", number(status[count])))));
  fill("problems", status.problems.map((p) =>
    element("p", "problem", ...(p.where ? [element("strong", "", ...placeName(p.where)), ": "] : []), p.text)));
}

// showHistory draws a column for each interval. Its refusals are drawn over its starts, since each was a start too.
function showHistory({ history }) {
  const counts = ["started", "refused"];
  const highest = Math.max(...history.flatMap((interval) => counts.map((count) => interval[count])));
  const describe = (totalOf) => counts.map((count) => `${number(totalOf(count))} ${count}`);

  fill("chart", history.map((interval) => {
    const bars = counts.filter((count) => interval[count] > 0).map((count) => {
      const bar = element("div", count);
      bar.style.height = `${100 * interval[count] / highest}%`;
      return bar;
    });
    const time = new Date(interval.start).toLocaleTimeString();
    return withAttributes(element("div", "", ...bars), { title: `${time}: ${describe((count) => interval[count]).join(", ")}` });
  }));

  const totals = describe((count) => history.reduce((sum, interval) => sum + interval[count], 0));
  const seconds = Math.round((Date.parse(history[1].start) - Date.parse(history[0].start)) / 1000);
  byId("chart").setAttribute("aria-label", totals.join(", "));
  fill("legend", [
    element("span", "", ...counts.map((count, i) => element("span", count, totals[i]))),
    element("span", "", highest > 0 ? `peak ${number(highest)} in ${seconds}s` : ""),
  ]);
}

const kinds = {
  limit: { caption: "stated limit", reset: "more in" },
  concurrency: { caption: "cap on running jobs", reset: "a slot in" },
  server_quota: { caption: "reported by the server", reset: "resets in" },
  pace: { caption: "learned from refusals", reset: "more in" },
  pause: { caption: "after a refusal", isPause: true },
  manual_pause: { caption: "by the program", isPause: true },
};

function amountOf(quota, status) {
  if (kinds[quota.kind].isPause) {
    return quota.resets ? `for ${timeUntil(quota.resets, status)}` : "until resumed";
  }
  if ("left" in quota) {
    const nameHasSize = parseInt(quota.name, 10) === quota.size;
    return "size" in quota && !nameHasSize ? `${number(quota.left)} of ${number(quota.size)} left` : `${number(quota.left)} left`;
  }
  return "used" in quota ? `${number(quota.used)} used` : `at most ${number(quota.size)}`;
}

const roughly = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 }).format;

// titleOf adds a learned pace's figures to its name.
function titleOf({ kind, name, size, window_seconds: seconds }) {
  if (kind !== "pace") {
    return name;
  }
  return seconds < 1 ? `about ${roughly(size / seconds)} a second` : `about ${number(size)} in ${roughly(seconds)}s`;
}

// partUsed returns how full a quota's bar is, from 0 to 1. It is 0 if the quota's size or use is not known.
function partUsed(quota) {
  if (kinds[quota.kind].isPause || quota.left === 0) {
    return 1;
  }
  return quota.size && quota.used ? Math.min(quota.used / quota.size, 1) : 0;
}

// moodOf returns the class that gives a quota's bar its colour.
function moodOf(quota) {
  if (kinds[quota.kind].isPause) {
    return "paused";
  }
  if (partUsed(quota) === 1) {
    return "spent";
  }
  return partUsed(quota) >= amberPart ? "low" : "";
}

function quotaBar(quota, status) {
  const kind = kinds[quota.kind];
  const amount = amountOf(quota, status);
  const reset = quota.resets && !kind.isPause ? `${kind.reset} ${timeUntil(quota.resets, status)}` : "";

  const percent = Math.round(100 * partUsed(quota));
  const level = element("div", "");
  level.style.width = `${percent}%`;
  const meter = { role: "meter", "aria-label": quota.name, "aria-valuenow": percent, "aria-valuetext": amount };
  return element("div", `quota ${moodOf(quota)}`,
    element("div", "pair", element("bdi", "", titleOf(quota)), element("span", "amount", amount)),
    withAttributes(element("div", "bar", level), meter),
    element("div", "pair note", element("span", "", kind.caption), element("span", "", reset)));
}

function quotaCard(where) {
  const [title, , ...rest] = placeName(where); // the separator after the first word is left out
  return element("div", "card", element("h3", "", title, " ", element("span", "", ...rest)));
}

function showQuotas(status) {
  const cards = new Map();
  for (const quota of status.quotas) {
    const where = quota.where ?? "All jobs";
    if (!cards.has(where)) {
      cards.set(where, quotaCard(where));
    }
    cards.get(where).append(quotaBar(quota, status));
  }
  const none = element("p", "card note", "No quota is in use. A limit shows here once it is set, or once a server reports it.");
  fill("quotas", cards.size > 0 ? [...cards.values()] : [none]);
}

const columns = ["queued", "running", "finished", "failed", "refused"];
const cell = (className, ...children) => withAttributes(element("div", className, ...children), { role: "cell" });
const row = (className, ...cells) => withAttributes(element("div", `row ${className}`, ...cells), { role: "row" });

function queueRow(queue, className, name, status) {
  const counts = columns.map((count) => cell(queue[count] ? "count" : "count zero", number(queue[count])));
  const notes = [];
  if (queue.waiting) {
    notes.push(capitalized(queue.waiting) + ".");
  }
  if (queue.waiting && queue.queue_ends) {
    notes.push(`Ends in about ${timeUntil(queue.queue_ends, status)}.`);
  }
  const why = notes.length > 0 ? [cell("why", notes.join(" "))] : [];
  return row(className, cell("name", ...placeName(name)), ...counts, ...why);
}

function showQueues(status) {
  const rows = [row("head", cell("name", "Name"), ...columns.map((count) => cell("count", capitalized(count))))];
  for (const endpoint of status.endpoints) {
    const parts = status.parts.filter((part) => part.endpoint === endpoint.endpoint);
    const partExplains = parts.some((part) => part.waiting === endpoint.waiting);
    rows.push(queueRow(partExplains ? { ...endpoint, waiting: "" } : endpoint, "", endpoint.where, status));
    const prefix = endpoint.where + separator;
    for (const part of parts) {
      rows.push(queueRow(part, "part", part.where.startsWith(prefix) ? part.where.slice(prefix.length) : part.where, status));
    }
  }
  fill("queues", rows);
  byId("queues-section").hidden = status.endpoints.length === 0;
}

let lastContact;

function show(status) {
  showOverview(status);
  showHistory(status);
  showQuotas(status);
  showQueues(status);
  byId("partial").hidden = !status.partial;
  lastContact = new Date();
  showContact("Live", false);
}

function showContact(text, isLost) {
  document.body.classList.toggle("lost", isLost);
  if (byId("contact").textContent !== text) { // a screen reader announces every change
    byId("contact").textContent = text;
  }
}

// The JSON is at the page's own address, whatever that is. The rest of the query stays, since it may hold a token.
const source = new URL(location.origin + location.pathname + location.search);
source.searchParams.set("format", "json");

// fetchStatus returns the status, or null if the server gives none.
async function fetchStatus() {
  try {
    const response = await fetch(source, { cache: "no-store", signal: AbortSignal.timeout(timeoutMs) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function refresh() {
  const status = await fetchStatus();
  setTimeout(refresh, refreshMs);
  if (status) {
    show(status);
  } else {
    showContact(`Lost contact. These figures are from ${lastContact.toLocaleTimeString()}. Trying again…`, true);
  }
}

show(JSON.parse(byId("first-status").textContent));
setTimeout(refresh, refreshMs);

// Asks for the counters once a second, and shows them. Rates come from the server's own clock, so
// a late answer does not bend them.

import { backendEpisodes, backendRefusals, isBackendOverloaded, refusalRows, showBackends } from "./backends.js";
import { Chart, SPAN_S } from "./chart.js";
import { fill } from "./table.js";
import { amount, count, share, time } from "./units.js";

const INTERVAL_MS = 1000;
const PATIENCE_MS = 5000;

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const responses = (figures, from = 100, to = 600) =>
  sum(Object.entries(figures.responses).map(([status, n]) => (status >= from && status < to ? n : 0)));
const episodes = (stats) => stats.total.overload.episodes + backendEpisodes(stats);
const isOverloaded = (stats) => stats.total.overload.active || isBackendOverloaded(stats);
// An automatic limit is not known until a worker's first turn.
const limit = (figures, { settings }) =>
  settings["accept-count"] === "0" ? "none" : count(figures.accept.limit || NaN);

// What happened between two documents.
function stepBetween(before, now) {
  const seconds = now.uptime_s - before.uptime_s;
  const growth = (read) => read(now) - read(before);
  const rate = (read) => growth(read) / seconds;
  const { overload, connections } = now.total;
  return {
    end: now.uptime_s,
    seconds,
    overloaded: isOverloaded(now) || growth(episodes) > 0,
    good: rate(({ total }) => responses(total, 100, 400)),
    clientErrors: rate(({ total }) => responses(total, 400, 500)),
    serverErrors: rate(({ total }) => responses(total, 500)),
    dropped: rate((stats) => stats.listen_queue.drops),
    refused: rate(({ total }) => sum(Object.values(total.refused))) + rate(backendRefusals),
    evicted: rate(({ total }) => sum(Object.values(total.evicted))),
    accepted: rate(({ total }) => total.accept.connections),
    median: quantile(now.total.latency, now.latency_bounds_s, 0.5, before.total.latency),
    p99: quantile(now.total.latency, now.latency_bounds_s, 0.99, before.total.latency),
    listenDelay: overload.listen_queue_delay_s,
    loopDelay: overload.loop_delay_s,
    target: targetDelay(now.settings["target-delay"]),
    open: connections.open,
    waiting: now.listen_queue.length,
    byWorker: now.workers.map((_, index) => rate(({ workers }) => responses(workers[index]))),
  };
}

// Interpolates within a bucket, as Prometheus does. Past the last bound it gives that bound.
function quantile(fresh, bounds, fraction, old = { count: 0, at_most: [] }) {
  const rank = (fresh.count - old.count) * fraction;
  if (rank <= 0) return NaN;
  const atMost = fresh.at_most.map((n, index) => n - (old.at_most[index] ?? 0));
  const bucket = atMost.findIndex((n) => n >= rank);
  if (bucket < 0) return bounds.at(-1);
  const [low, below] = [bounds[bucket - 1] ?? 0, atMost[bucket - 1] ?? 0];
  return low + ((bounds[bucket] - low) * (rank - below)) / (atMost[bucket] - below);
}

function targetDelay(text = "") {
  return parseInt(text) / (text.endsWith("us") ? 1e6 : 1e3);
}

const line = (name, pen, key) => ({ name, pen, value: (step) => step[key] });
const charts = [
  ["Responses a second", amount, 10, [
    line("good", "blue", "good"), line("4xx", "amber", "clientErrors"), line("5xx", "red", "serverErrors"),
  ]],
  ["Latency", time, 1e-4, [line("median", "blue", "median"), line("99th percentile", "violet", "p99")]],
  ["Connections", amount, 10, [line("open", "blue", "open"), line("in the listen queue", "amber", "waiting")]],
  ["Accepted a second", amount, 10, [line("connections", "blue", "accepted")]],
  ["Queue delay", time, 1e-3, [
    line("listen queue", "amber", "listenDelay"), line("loop", "blue", "loopDelay"), line("target", "guide", "target"),
  ]],
  ["Turned away a second", amount, 10, [
    line("SYNs dropped", "amber", "dropped"), line("refused", "red", "refused"), line("closed for room", "violet", "evicted"),
  ]],
].map(([title, format, least, series]) =>
  new Chart(document.getElementById("charts"), { title, format, least, series }));

function showTables(stats, step) {
  const { total, listen_queue: queue } = stats;
  const { accept, file_cache: cache, connections, reads, writes } = total;
  const ifAny = (name, n) => (n > 0 ? [[name, count(n)]] : []);
  fill("limits", [
    ["Accepts a turn", limit(total, stats)],
    ["Listen queue", count(queue.size)],
    ["SYNs let in", share(1 - total.overload.syn_drop_ratio)],
    ...Object.entries(stats.settings).map(([key, value]) => [`--${key}`, value]),
  ]);
  fill("refusals", [
    ["Overload episodes", count(episodes(stats))],
    ["SYNs dropped", count(queue.drops)],
    ["Waited too long", count(total.refused.waited_too_long)],
    ["Client had left", count(total.refused.client_left)],
    ["Per-client limit", count(total.refused.per_client_limit)],
    ...refusalRows(stats),
    ["Closed, stalled", count(total.evicted.stalled)],
    ["Closed, idle", count(total.evicted.idle)],
  ]);
  fill("responses", [
    ["All", count(responses(total))],
    ...Object.entries(total.responses).map(([status, n]) => [status, count(n)]),
    ["Cache hits", share(cache.hits / (cache.hits + cache.misses))],
    ...ifAny("Log lines dropped", stats.access_log.dropped_lines),
  ]);
  fill("loop", [
    ["Events a turn", amount(total.events_per_turn)],
    ["Accepts a phase", amount(accept.per_phase)],
    ["Most in a phase", count(accept.most_in_phase)],
    ["Mean open", amount(connections.mean)],
    ["Accept to close", time(connections.mean_lifetime_s)],
    ["Blocked reads", share(reads.would_block / reads.count)],
    ["Blocked writes", share(writes.would_block / writes.count)],
    ...ifAny("Signal overflows", total.signal_overflows),
    ...ifAny("Hybrid switches", total.hybrid_switches),
  ]);
  fill("time", [
    ["Get events, or sleep", time(total.phase_time_s.get_events)],
    ["Accept", time(total.phase_time_s.accept)],
    ["Work", time(total.phase_time_s.work)],
    ...["open", "read", "write", "close"].map((call) => [`In ${call} calls`, time(total.operation_time_s[call])]),
  ]);
  document.getElementById("by-worker").hidden = stats.workers.length === 0;
  fill("workers", stats.workers.map((worker, index) => [
    index,
    worker.overload.active ? "overloaded" : stats.state,
    amount(step?.byWorker[index]),
    count(worker.connections.open),
    count(worker.connections.peak),
    limit(worker, stats),
    time(worker.overload.listen_queue_delay_s),
    time(worker.overload.loop_delay_s),
    amount(worker.events_per_turn),
  ]));
}

function showRoutes({ routes, latency_bounds_s: bounds }) {
  const spent = sum(routes.map(({ latency }) => latency.sum_s));
  document.getElementById("by-route").hidden = routes.length === 0;
  fill("routes", routes.map(({ site, route, responses, latency }) => [
    `${site} ${route}`,
    time(latency.sum_s),
    share(latency.sum_s / spent),
    count(sum(Object.values(responses))),
    count(responses["4xx"]),
    count(responses["5xx"]),
    time(latency.sum_s / latency.count),
    time(quantile(latency, bounds, 0.99)),
  ]));
}

function showState(state) {
  const name = state[0].toUpperCase() + state.slice(1);
  if (document.body.dataset.state === state) return;
  document.body.dataset.state = state;
  document.getElementById("state").textContent = name;
  document.title = `${name} · Highwater`;
}

let previous = null;
let steps = [];

function show(stats) {
  const isSameServer = previous?.started_at_s === stats.started_at_s;
  steps = isSameServer ? [...steps, stepBetween(previous, stats)] : [];
  steps = steps.filter((step) => step.end >= stats.uptime_s - SPAN_S);
  previous = stats;
  showState(stats.state === "serving" && isOverloaded(stats) ? "overloaded" : stats.state);
  const about = [stats.server_version, `${stats.model} model`, stats.driver, `up ${time(Math.floor(stats.uptime_s) || 1)}`];
  document.getElementById("about").textContent = about.filter(Boolean).join(" · ");
  charts.forEach((chart) => chart.draw(steps));
  showTables(stats, steps.at(-1));
  showBackends(stats);
  showRoutes(stats);
}

async function poll() {
  const stats = await fetch("stats", { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((response) => response.json())
    .catch(() => null);
  setTimeout(poll, INTERVAL_MS);
  if (stats) show(stats);
  else showState("unreachable");
}

poll();

// The tables of back ends, their classes of request and the heavy clients.

import { fill } from "./table.js";
import { amount, count, share, time } from "./units.js";

const REASONS = {
  heavy_client: "Heavy client",
  new_client: "New client",
  busy_class: "Busy class",
  low_priority: "Low priority",
  queue_timeout: "Queue timeout",
};

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const total = ({ backends }, read) => sum(backends.map(read));

export const backendEpisodes = (stats) => total(stats, (backend) => backend.episodes);
export const backendRefusals = (stats) => total(stats, ({ refused }) => sum(Object.values(refused)));
export const isBackendOverloaded = ({ backends }) => backends.some((backend) => backend.overloaded);

// Rows for the table of those who were turned away.
export const refusalRows = (stats) =>
  stats.backends.length === 0
    ? []
    : Object.entries(REASONS).map(([key, name]) => [name, count(total(stats, ({ refused }) => refused[key]))]);

export function showBackends({ backends, heavy_clients: heavy }) {
  document.getElementById("by-backend").hidden = backends.length === 0;
  fill("backends", backends.map((backend) => [
    backend.name,
    !backend.up ? "down" : backend.overloaded ? "overloaded" : "up",
    ...[backend.limit, backend.in_flight, backend.waiting].map(count),
    time(backend.queue_delay_s),
    ...[backend.admitted, sum(Object.values(backend.refused)), backend.failed].map(count),
  ]));
  fill("classes", backends.flatMap(({ name, classes }) => classes.map((it) => [
    (it.site === "*" ? "" : it.site) + it.path,
    name,
    it.priority,
    share(it.busy_workers / sum(classes.map((other) => other.busy_workers))),
    amount(it.busy_workers),
    time(it.base_latency_s),
    ...[it.waiting, it.admitted, it.refused].map(count),
  ])));
  document.getElementById("heavy").hidden = heavy.length === 0;
  fill("heavy", heavy.map(({ client, recent_requests: requests }) => [client, count(requests)]));
}

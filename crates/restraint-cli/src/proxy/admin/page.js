// Everything that the proxy sends is shown through textContent, so it stays text.

const SAMPLES = 120; // one a second
const RECENT = 5; // samples behind each rate
const TONES = { closed: "good", "half-open": "warn", open: "bad" };

const byId = (id) => document.getElementById(id);
const copyOf = (id) => byId(id).content.firstElementChild.cloneNode(true);
const count = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 100 ? 1 : 0 });
const time = (ms) => (ms == null ? "–" : ms < 1000 ? `${+ms.toPrecision(2)} ms` : `${+(ms / 1000).toPrecision(2)} s`);
const cards = new Map();

function show(root, field, text, tone = "") {
  const element = root.querySelector(`[data-show="${field}"]`);
  element.textContent = text;
  element.dataset.tone = tone;
}

function notify(id, text) {
  byId(id).textContent = text ?? "";
  byId(id).hidden = !text;
}

async function ask(path, options) {
  const response = await fetch(path, { signal: AbortSignal.timeout(8000), ...options });
  const body = await response.json();
  if (!response.ok) throw new Error(body.detail);
  return body;
}

// Has a select post its changes. It shows what the proxy says, so a refused change springs back.
function control(select, path, body) {
  select.addEventListener("change", async () => {
    try {
      const headers = { authorization: `Bearer ${byId("token").value.trim()}` };
      await ask(path, { method: "POST", headers, body: JSON.stringify(body(select.value)) });
      notify("refusal", null);
    } catch (error) {
      select.value = select.dataset.value;
      notify("refusal", `Nothing was changed. ${error.message}`);
    }
  });
}

function settle(select, value, enabled) {
  select.disabled = !enabled || !value;
  if (value && select.dataset.value !== value) select.value = select.dataset.value = value;
}

// Keeps the elements of names that remain, so that an open menu is not snatched away.
function reconcile(parent, entries, names, make) {
  for (const [name, entry] of entries) {
    if (!names.includes(name)) {
      entry.root.remove();
      entries.delete(name);
    }
  }
  for (const name of names.filter((name) => !entries.has(name))) {
    entries.set(name, make(name));
    parent.append(entries.get(name).root);
  }
}

function makeCard(dependency) {
  const root = copyOf("dependency");
  control(root.querySelector(".shed"), "shed", (below) => ({ dependency, below }));
  return { root, rows: new Map(), samples: [] };
}

function makeRow(dependency, upstream) {
  const root = copyOf("upstream");
  control(root.querySelector(".mode"), "breaker", (mode) => ({ dependency, upstream, mode }));
  return { root };
}

const rate = (from, to, key) => (to.at > from.at ? ((to[key] - from[key]) * 1000) / (to.at - from.at) : 0);

function drawChart(root, samples) {
  const keys = ["calls", "attempts", "failures"];
  const lines = keys.map((key) => samples.slice(1).map((sample, at) => rate(samples[at], sample, key)));
  const peak = Math.max(0, ...lines.flat());
  keys.forEach((key, line) => {
    const start = SAMPLES - lines[line].length;
    const points = lines[line].map((value, at) => `${start + at},${100 - (100 * value) / (peak || 1)}`);
    root.querySelector(`polyline.${key}`).setAttribute("points", points.join(" "));
  });
  show(root, "scale", `last 2 minutes, peak ${count(peak)}/s`);
}

function drawCard({ root, rows, samples }, dependency, controls) {
  const { name, calls, attempts, succeeded, stopped, latency, budget, admission, upstreams } = dependency;
  if (calls < samples.at(-1)?.calls) samples.length = 0; // the proxy restarted
  samples.push({ at: performance.now(), calls, attempts, failures: calls - succeeded, shed: stopped.shed });
  samples.splice(0, samples.length - SAMPLES - 1);
  const recent = (key) => rate(samples.at(-RECENT - 1) ?? samples[0], samples.at(-1), key);
  const open = upstreams.filter((upstream) => upstream.breaker && upstream.breaker.state !== "closed").length;
  const failing = recent("failures") / (recent("calls") || 1);
  const amplification = recent("calls") ? recent("attempts") / recent("calls") : null;

  show(root, "name", name);
  if (open) show(root, "health", `${open} of ${upstreams.length} breakers open`, open < upstreams.length ? "warn" : "bad");
  else if (failing >= 0.05) show(root, "health", `${count(failing * 100)}% failing`, failing < 0.5 ? "warn" : "bad");
  else show(root, "health", recent("calls") ? "healthy" : "idle", recent("calls") ? "good" : "");
  show(root, "traffic", `${count(recent("calls"))}/s`);
  show(root, "traffic-note", `${count(calls)} calls in all`);
  show(root, "amplification", amplification == null ? "–" : `${amplification.toFixed(2)}×`, amplification > 1.2 ? "warn" : "");
  show(root, "amplification-note", calls ? `${dependency.amplification.toFixed(2)} since the start` : "attempts a call");
  show(root, "latency", time(latency.median_ms));
  show(root, "latency-note", `median; p99 ${time(latency.p99_ms)}`);
  show(root, "budget", budget ? (budget.tokens == null ? "–" : count(budget.tokens)) : "off", budget?.tokens < 1 ? "bad" : "");
  show(root, "budget-note", budget ? `of ${count(budget.burst)} retries${budget.fleet ? ", shared" : ""}` : "");
  show(root, "load", admission ? count(admission.in_flight) : "–");
  show(root, "load-note", admission ? `of ${count(admission.guard_limit ?? admission.limit)}; ${count(admission.queued)} queued` : "no limit");
  show(root, "shed", `${count(recent("shed"))}/s`, recent("shed") ? "warn" : "");
  show(root, "shed-note", `${count(stopped.shed)} calls in all`);
  const stops = Object.entries(stopped).filter(([, calls]) => calls).map(([reason, calls]) => `${reason} ${count(calls)}`);
  show(root, "stops", stops.length ? `Why failed calls stopped: ${stops.join(", ")}` : "No call has failed.");
  settle(root.querySelector(".shed"), admission?.shed_below, controls);
  drawChart(root, samples);

  reconcile(root.querySelector("tbody"), rows, upstreams.map(({ url }) => url), (url) => makeRow(name, url));
  for (const { url, attempts, succeeded, latency, breaker } of upstreams) {
    const row = rows.get(url).root;
    show(row, "url", url);
    show(row, "attempts", count(attempts));
    show(row, "succeeded", attempts ? `${Math.floor((1000 * succeeded) / attempts) / 10}%` : "–");
    show(row, "median", time(latency.median_ms));
    show(row, "breaker", breaker?.state ?? "off", TONES[breaker?.state]);
    settle(row.querySelector(".mode"), breaker?.mode, controls);
  }
}

async function refresh() {
  try {
    const state = await ask("state");
    reconcile(byId("dependencies"), cards, state.dependencies.map(({ name }) => name), makeCard);
    state.dependencies.forEach((dependency) => drawCard(cards.get(dependency.name), dependency, state.controls));
    byId("status").textContent = state.draining ? "draining" : "live";
    byId("status").dataset.tone = state.draining ? "warn" : "good";
    byId("unlock").hidden = !state.controls;
    byId("locked").hidden = state.controls;
    byId("runs").hidden = !state.runs;
    notify("reload", state.reloads.error && `The last reload failed, and the old settings are in force. ${state.reloads.error}`);
  } catch {
    byId("status").textContent = "unreachable: these figures are old";
    byId("status").dataset.tone = "bad";
  }
  setTimeout(refresh, 1000);
}

async function refreshRuns() {
  try {
    const runs = byId("runs").hidden ? [] : await ask("runs");
    const body = document.createElement("tbody");
    for (const run of runs) {
      const row = body.insertRow();
      const note = (run.damaged ?? run.exit)?.advice_text ?? run.waiting?.text;
      const cells = [run.id, run.job, run.status, run.damaged ? "" : count(run.attempts), new Date(run.updated).toLocaleString(), note];
      cells.forEach((text) => (row.insertCell().textContent = text ?? ""));
      row.cells[2].dataset.tone = run.needs_person ? "bad" : run.waiting?.overdue ? "warn" : "";
      row.cells[3].className = "number";
    }
    byId("runs").querySelector("tbody").replaceWith(body);
    notify("runs-note", runs.length ? "At most 100, starting with those that need a person." : "There are no runs.");
  } catch (error) {
    notify("runs-note", error.message);
  }
  setTimeout(refreshRuns, 5000);
}

await refresh();
refreshRuns();

// As much as the proxy keeps.
const HISTORY_POINTS = 300;
const PATIENCE_MS = 3000;

// Only the history since the last time is asked for.
async function load() {
  const askedAt = performance.now();
  const options = { patience: PATIENCE_MS };
  const [state, recent] = await Promise.all([ask("state", options), ask(`recent?after=${view.sampled ?? 0}`, options)]);
  const dependencies = state.dependencies.map((dependency) => {
    const { name } = dependency;
    const latest = recent.dependencies.find((it) => it.name === name) ?? { per_second: 0, routes: [], upstreams: [], history: [] };
    const history = [...(dependencyNamed(name)?.history ?? []), ...latest.history].slice(-HISTORY_POINTS);
    return { ...dependency, recent: latest, history, problems: recent.problems.filter((it) => it.dependency === name) };
  });
  return { ...state, ...recent, dependencies, askedAt };
}

function showContact(isLive) {
  view.isStale = !isLive;
  drawControl();
  document.querySelector("main").classList.toggle("stale", !isLive);
  write(byId("status"), isLive ? "live" : "unreachable", isLive ? "good" : "critical");
  const age = view.now ? ` What is shown is from ${moment(view.now)}.` : "";
  announce("unreachable", !isLive && `The proxy does not answer.${age}` || null);
  if (!isLive) document.title = "⚠ unreachable · restraint";
}

async function refresh() {
  try {
    view = await load();
  } catch {
    return showContact(false);
  }
  showContact(true);
  document.querySelector("main").hidden = false;
  byId("runs").hidden = !view.runs;
  drawIncidents();
  drawDependencies();
  drawStoppedRuns();
  drawEarlier();
}

async function repeat(task, pauseMs) {
  try {
    await task();
  } finally {
    setTimeout(repeat, pauseMs, task, pauseMs);
  }
}

await repeat(refresh, 750);
repeat(refreshRuns, 5000);

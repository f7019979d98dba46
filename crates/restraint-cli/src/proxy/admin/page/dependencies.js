// A row for each dependency, in the order of the settings, which opens on its details and controls.

function showHealth(root, problems, isBusy) {
  const [worst] = problems;
  if (worst) show(root, "health", worst.title, worst.severity);
  else show(root, "health", isBusy ? "Healthy" : "Idle", isBusy ? "good" : "quiet");
}

const rateOf = (recent) => `${count(recent.per_second)}/s`;
const failuresOf = (recent) => recent.failed_share != null && `${percent(recent.failed_share)} failed`;

function drawUpstream(row, dependency, recent) {
  const { url, address } = recent;
  const upstream = dependency.upstreams.find((it) => it.url === url);
  const own = upstream?.addresses.find((it) => it.address === address);
  const { breaker } = own ?? upstream ?? {};
  show(row, "name", nameOfPlace(url, address));
  // What is said of a whole URL is said of each of its addresses, unless it is that some are down.
  const isDown = own && (!own.healthy || (breaker && breaker.state !== "closed"));
  const problems = dependency.problems.filter(
    (it) => it.upstream === url && (it.address ?? address) === address && (it.kind !== "addresses" || !own || isDown),
  );
  showHealth(row, problems, recent.failed_share != null || recent.waiting > 0);
  const median = recent.median_ms != null && `median ${latency(recent.median_ms)}`;
  show(row, "figures", joined([rateOf(recent), failuresOf(recent), median, recent.waiting && `${recent.waiting} waiting`]));
  const state = breaker?.mode === "automatic" ? breaker.state : breaker && lowered(nameOfChoice(breaker.mode));
  const routes = problems.filter(({ kind, route }) => kind === "circuit" && route).map(({ route }) => route);
  show(row, "circuit", breaker ? `Circuit ${state}${routes.length ? `, but open for ${routes.join(", ")}` : ""}` : "No breaker");
  const button = row.querySelector("button");
  button.disabled = !view.controls || !breaker;
  button.onclick = () => openControl(circuitControl(dependency.name, url));
}

function drawDetails(root, dependency) {
  const { name, calls, stopped, budget, admission, history, recent, problems } = dependency;
  drawCharts(root.querySelector(".charts"), [TRAFFIC, LATENCY, WAITING], history, problems[0]?.since);

  const total = (key) => history.slice(-10).reduce((sum, point) => sum + point[key], 0);
  const amplification = total("requests") ? total("attempts") / total("requests") : null;
  show(root, "amplification", amplification?.toFixed(2) ?? "–", amplification > 1.2 && "warning");
  const tokens = budget && `${budget.tokens == null ? "Unknown," : count(Math.floor(budget.tokens))} of ${count(budget.burst)} retries`;
  show(root, "budget", budget ? `${tokens}${budget.fleet ? ", shared" : ""}` : "Off", budget && budget.tokens < 1 && "warning");
  const limit = admission && count(admission.guard_limit ?? admission.limit);
  show(root, "load", admission ? `${count(admission.in_flight)} of ${limit}, ${count(admission.queued)} queued` : "No limit");
  const stops = Object.entries(stopped).filter(([, number]) => number);
  show(root, "totals", joined([counted(calls, "call"), ...stops.map(([reason, number]) => `${count(number)} ${reason}`)]));

  list(root.querySelector(".upstreams"), "upstream", recent.upstreams, (it) => [it.url, it.address], (row, it) => drawUpstream(row, dependency, it));
  const isShedding = admission && admission.shed_below !== "sheddable";
  show(root, "shedding", admission ? nameOfChoice(admission.shed_below) : "Off", isShedding && "notice");
  const button = root.querySelector(".shed");
  button.disabled = !view.controls || !admission;
  button.onclick = () => openControl(sheddingControl(name));
  const routes = root.querySelector(".routes");
  routes.previousElementSibling.hidden = !recent.routes.length;
  list(routes, "route", recent.routes, (it) => [it.listener, it.route], (row, route) => {
    show(row, "route", route.route);
    show(row, "listener", `on ${route.listener}`);
    show(row, "figures", joined([rateOf(route), failuresOf(route)]), route.failed_share >= 0.05 && "critical");
  });
}

function drawDependency(root, dependency) {
  const { name, recent, history, problems } = dependency;
  show(root, "name", name);
  showHealth(root, problems, recent.failed_share != null || history.at(-1)?.waiting > 0);
  show(root, "rate", rateOf(recent));
  show(root, "failed", percent(recent.failed_share), recent.failed_share >= 0.05 && "critical");
  const isSilent = problems.filter(({ kind }) => kind === "silent").length === recent.upstreams.length;
  const answered = history.slice(-60).findLast((point) => point.median_ms != null);
  show(root, "median", isSilent ? "" : latency(answered?.median_ms));
  plot(root.querySelector("summary svg"), TRAFFIC, history);
  root.ontoggle = () => root.open && drawDetails(root, dependency);
  root.ontoggle();
}

function drawDependencies() {
  list(byId("dependencies"), "dependency", view.dependencies, ({ name }) => name, drawDependency);
  byId("locked").hidden = view.controls;
}

function reveal(name) {
  const root = byId("dependencies").children[view.dependencies.indexOf(dependencyNamed(name))];
  root.open = true;
  root.ontoggle();
  root.querySelector("summary").focus({ preventScroll: true });
  root.scrollIntoView();
}

// The top of the page: what is wrong, since when and why. The proxy sends the worst first.

const NAMES_IN_HEADLINE = 4;
// The style sheet hides a card's further problems until it is expanded.
const PROBLEMS_ON_CARD = 4;
// These are no trouble, but clients feel them.
const REFUSALS_ON_PURPOSE = ["shedding", "forced-open", "faults", "stopping"];

const isTrouble = (problem) => problem.severity !== "notice";
const placeOf = (problem) => [problem.route, problem.upstream && nameOfPlace(problem.upstream, problem.address)].filter(Boolean).join(" at ");
const lowered = (title) => title[0].toLowerCase() + title.slice(1);

function drawHeadline() {
  const troubles = view.problems.filter(isTrouble);
  const names = [...new Set(troubles.map((problem) => problem.dependency).filter((name) => name != null))];
  const named = names.slice(0, names.length > NAMES_IN_HEADLINE ? NAMES_IN_HEADLINE - 1 : NAMES_IN_HEADLINE);
  if (names.length > named.length) named.push(`${names.length - named.length} more`);
  const needs = `${new Intl.ListFormat("en-GB").format(named)} ${names.length === 1 ? "needs" : "need"} attention`;
  const worst = view.problems.find((problem) => isTrouble(problem) || REFUSALS_ON_PURPOSE.includes(problem.kind));
  const what = worst && (worst.dependency == null ? worst.title : `${worst.dependency}: ${lowered(worst.title)}`);
  write(byId("headline"), names.length ? needs : (what ?? "Nothing is failing"));

  const well = view.dependencies.length - names.length;
  const traffic = view.dependencies.reduce((sum, { recent }) => sum + recent.per_second, 0);
  const others = well > 0 && `${counted(well, "dependency is", "dependencies are")} well`;
  write(byId("summary"), joined([others, `${count(traffic)} requests a second`]));

  const more = names.length > 1 ? ` (+${names.length - 1})` : "";
  document.title = joined([worst && `${isTrouble(worst) ? "⚠ " : ""}${what}${more}`, "restraint"]);
}

function drawProblem(item, problem) {
  show(item, "title", problem.title, problem.severity);
  show(item, "since", `since ${moment(problem.since)} (${span(view.now - problem.since)})`);
  show(item, "place", placeOf(problem));
  show(item, "detail", problem.detail);
}

function drawIncident(card, [name, problems]) {
  const dependency = dependencyNamed(name);
  card.dataset.tone = problems[0].severity;
  show(card, "name", name ?? "The proxy");
  // What was done on purpose may explain the rest, so it is never folded away.
  const [worst, ...others] = problems;
  const ordered = [worst, ...others.filter((it) => !isTrouble(it)), ...others.filter(isTrouble)];
  list(card.querySelector("ul"), "problem", ordered, (it) => [it.kind, it.upstream, it.address, it.route], drawProblem);

  const [more, open] = card.querySelectorAll("button");
  more.hidden = problems.length <= PROBLEMS_ON_CARD;
  write(more, card.classList.contains("expanded") ? "Show fewer" : `Show ${problems.length - PROBLEMS_ON_CARD} more`);
  more.onclick = () => {
    card.classList.toggle("expanded");
    drawIncident(card, [name, problems]);
  };
  const has = (kind) => problems.some((problem) => problem.kind === kind);
  open.hidden = !dependency && !has("runs");
  write(open, dependency ? "Details and controls" : "Go to the runs");
  open.onclick = () => (dependency ? reveal(name) : byId("runs").scrollIntoView());

  const chart = { silent: WAITING, slow: LATENCY }[problems[0].kind] ?? TRAFFIC;
  card.querySelector(".charts").hidden = !dependency;
  if (dependency) drawCharts(card.querySelector(".charts"), [chart], dependency.history, problems[0].since);
}

function drawIncidents() {
  drawHeadline();
  byId("rehearsing").hidden = !view.problems.some(({ kind }) => kind === "faults");
  byId("observing").hidden = !view.problems.some(({ kind }) => kind === "observing");
  const groups = [...Map.groupBy(view.problems, (problem) => problem.dependency)];
  list(byId("incidents"), "incident", groups, ([name]) => name, drawIncident);
}

// Problems that have ended, and operators' changes.
function drawEarlier() {
  const ended = view.ended.map((problem) => ({
    at: problem.last_seen,
    who: problem.dependency ?? "The proxy",
    what: joined([`Over: ${lowered(problem.title)}`, placeOf(problem), `lasted ${span(problem.last_seen - problem.since)}`]),
  }));
  const changes = view.changes.map((change) => ({
    at: change.at,
    who: change.dependency,
    what: joined([
      `${change.by ?? "An operator"} set ${change.mode ? "the circuit" : "shedding"} to “${nameOfChoice(change.mode ?? change.below)}”`,
      change.upstream,
      change.reason,
    ]),
  }));
  const events = [...ended, ...changes].sort((a, b) => b.at - a.at);
  byId("earlier").hidden = !events.length;
  list(byId("earlier-list"), "event", events, (event) => event, (item, { at, who, what }) => {
    show(item, "when", moment(at));
    show(item, "who", who);
    show(item, "what", what);
  });
}

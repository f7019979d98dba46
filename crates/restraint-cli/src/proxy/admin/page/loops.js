function drawStoppedRuns() {
  const stops = view.dependencies.flatMap(({ name, loops }) => (loops?.stopped ?? []).map((stop) => ({ ...stop, dependency: name })));
  stops.sort((a, b) => b.at.localeCompare(a.at));
  byId("stopped").hidden = !stops.length;
  list(byId("stopped-list"), "stop", stops, (stop) => [stop.dependency, stop.run, stop.at], (item, stop) => {
    show(item, "run", stop.run ?? "A run with no name");
    show(item, "rule", stop.step ? `${stop.rule} at step ${stop.step}` : stop.rule, "warning");
    const spent = [counted(stop.turns, "turn"), stop.seconds != null && span(stop.seconds * 1000), stop.tokens != null && counted(stop.tokens, "token")];
    show(item, "facts", joined([stop.dependency, ...spent, +stop.money > 0 && `${stop.money} in money`, moment(stop.at)]));
  });
}

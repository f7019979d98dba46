const SHORTEST_CHART_MS = 60_000;
// Points further apart than this are not joined.
const LONGEST_GAP_MS = 6000;

// A series that is `optional` is left out while it is zero, and attempts while they are no more than requests.
const TRAFFIC = {
  label: "Requests a second",
  format: (peak) => `${count(peak)}/s`,
  series: [
    { key: "requests", name: "requests", tone: "accent", filled: true },
    { key: "attempts", name: "attempts", tone: "warning", optional: true },
    { key: "refused_on_purpose", name: "refused on purpose", tone: "notice", filled: true, optional: true },
    { key: "failed", name: "failed", tone: "critical", filled: true, optional: true },
  ],
};
const LATENCY = {
  label: "Time to an answer",
  format: latency,
  series: [
    { key: "p99_ms", name: "99th percentile", tone: "quiet" },
    { key: "median_ms", name: "median", tone: "accent" },
  ],
};
const WAITING = {
  label: "Attempts that wait for an answer",
  format: count,
  series: [{ key: "waiting", name: "waiting for an answer", tone: "warning", filled: true }],
};

function path(d, tone, kind = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", "path");
  element.setAttribute("d", d);
  element.setAttribute("class", kind);
  element.dataset.tone = tone;
  return element;
}

// Draws the lines, with a marker at the time `marked`, and returns what was drawn.
function plot(svg, chart, history, marked) {
  const end = history.at(-1)?.at ?? view.now;
  const start = Math.min(history[0]?.at ?? end, end - SHORTEST_CHART_MS);
  const tells = ({ key }) => history.some((it) => it[key]) && (key !== "attempts" || history.some((it) => it[key] > it.requests * 1.05 + 1));
  const series = chart.series.filter((each) => !each.optional || tells(each));
  const peak = Math.max(0, ...series.flatMap(({ key }) => history.map((point) => point[key] ?? 0)));
  const x = (at) => ((300 * (at - start)) / (end - start)).toFixed(1);
  const y = (value) => (100 - (100 * value) / (peak || 1)).toFixed(1);

  const paths = series.flatMap(({ key, tone, filled, optional }) => {
    const all = history.filter((point) => point[key] != null);
    const isOnLine = (point, at) => !optional || point[key] || all[at - 1]?.[key] || all[at + 1]?.[key];
    const points = all.filter(isOnLine);
    const isJoined = (at) => at > 0 && points[at].at - points[at - 1].at <= LONGEST_GAP_MS;
    const line = points.map((point, at) => `${isJoined(at) ? "L" : "M"}${x(point.at)},${y(point[key])}h0`);
    const outline = all.map((point) => `L${x(point.at)},${y(point[key])}`).join("");
    const area = filled && all.length ? [path(`M${x(all[0].at)},100${outline}V100Z`, tone, "area")] : [];
    return [...area, path(line.join(""), tone, key)];
  });
  if (marked >= start) paths.push(path(`M${x(marked)},0V100`, "quiet", "marker"));
  svg.replaceChildren(...paths);
  return { series, peak, start, end };
}

function drawCharts(parent, charts, history, marked) {
  list(parent, "chart", charts, ({ label }) => label, (figure, chart) => {
    const svg = figure.querySelector("svg");
    const { series, peak, start, end } = plot(svg, chart, history, marked);
    svg.setAttribute("aria-label", `${chart.label}, over the last ${span(end - start)}`);
    const legend = series.map(({ name, tone }) => {
      const entry = document.createElement("span");
      write(entry, name, tone);
      return entry;
    });
    figure.querySelector(".legend").replaceChildren(...legend);
    show(figure, "peak", `peak ${chart.format(peak)}`);
    show(figure, "start", timeOfDay(start));
    show(figure, "end", timeOfDay(end));
  });
}

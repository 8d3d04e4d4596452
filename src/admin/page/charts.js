// The router keeps only running totals, so the charts are made of their growth between polls.

import { duration, find, make, rate, share } from "./view.js";

/** @import { Status } from "./page.js" */
/** @typedef {{name: string, tone: string, of: (old: Status, now: Status) => number}} Line */

const SPAN_MAX_S = 300;
const WINDOW_S = 5; // Each point of a line covers this long. The figures above cover the whole span.

/** @type {Status[]} */
let samples = [];

/** @type {(rows: {value: number}[]) => number} */
const sum = (rows) => rows.reduce((total, row) => total + row.value, 0);

/** @type {(read: (status: Status) => number) => Line["of"]} */
const growth = (read) => (old, now) => Math.max(read(now) - read(old), 0);

/** @type {(above: Line["of"], below: Line["of"]) => Line["of"]} */
const ratio = (above, below) => (old, now) => above(old, now) / (below(old, now) || NaN);

const elapsed = growth((status) => status.uptime_s);

/** @type {(fraction: number) => Line["of"]} */
const firstTokenQuantile = (fraction) => (old, now) => {
  const { bounds, counts } = now.first_token_s;
  const fresh = counts.map((value, index) => Math.max(value - old.first_token_s.counts[index], 0));
  let wanted = fraction * fresh.reduce((total, value) => total + value, 0);

  for (const [index, value] of fresh.entries()) {
    const lower = bounds[index - 1] ?? 0;
    if (value > 0 && value >= wanted) {
      return lower + ((bounds[index] ?? lower) - lower) * wanted / value;
    }
    wanted -= value;
  }
  return NaN;
};

/** @type {{id: string, format: (value: number) => string, top?: number, lines: Line[]}[]} */
const charts = [{
  id: "#traffic",
  format: rate,
  lines: [
    { name: "served", tone: "accent", of: ratio(growth((status) => status.successes), elapsed) },
    { name: "failed", tone: "bad", of: ratio(growth((status) => status.failures), elapsed) },
  ],
}, {
  id: "#latency",
  format: duration,
  lines: [{
    name: "mean",
    tone: "accent",
    of: ratio(
      growth((status) => status.first_token_s.sum),
      growth((status) => status.first_token_s.counts.reduce((total, value) => total + value, 0)),
    ),
  }, { name: "p90", tone: "other", of: firstTokenQuantile(0.9) }],
}, {
  id: "#hits",
  format: share,
  top: 1,
  lines: [{
    name: "hit rate",
    tone: "good",
    of: ratio(
      growth((status) => sum(status.prompt_tokens.filter((row) => row.cause === "cached"))),
      growth((status) => sum(status.prompt_tokens)),
    ),
  }],
}];

/**
 * @param {Line} line
 * @returns {number[]} A value for each sample, or NaN where nothing happened.
 */
function valuesOf(line) {
  let start = 0;
  return samples.map((sample, index) => {
    while (start < index - 1 && samples[start + 1].uptime_s <= sample.uptime_s - WINDOW_S) start++;
    return line.of(samples[start], sample);
  });
}

/** @type {(value: number) => number} */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * ([1, 2, 5].find((step) => step * unit >= value) ?? 10);
}

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @type {(chart: typeof charts[0], first: Status, last: Status) => void} */
function draw(chart, first, last) {
  const spanS = elapsed(first, last);
  const series = chart.lines.map(valuesOf);
  const top = chart.top ?? roundUp(Math.max(0, ...series.flat().filter(Number.isFinite)));
  const plot = shape("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img" });

  series.forEach((values, line) => {
    const steps = values.map((value, index) => {
      const point = `${1 - elapsed(samples[index], last) / spanS} ${1 - value / top}`;
      if (Number.isNaN(value)) return "";
      return Number.isFinite(values[index - 1]) ? `L${point}` : `M${point}h0`;
    });
    plot.append(shape("path", { d: steps.join(""), class: chart.lines[line].tone }));
  });

  const figures = chart.lines.map((line) => chart.format(line.of(first, last)));
  const legend = chart.lines.map((line, index) =>
    make(
      "span",
      "",
      make("strong", "", figures[index]),
      make("small", `dot ${line.tone}`, line.name),
    )
  );
  const section = find(chart.id);
  const period = spanS > 0 ? `last ${duration(spanS)}` : "measuring";
  const reading = chart.lines.map((line, index) => `${line.name} ${figures[index]}`).join(", ");
  plot.setAttribute("aria-label", `${section.children[0].textContent}, ${period}: ${reading}`);
  section.replaceChildren(
    section.children[0],
    make("div", "legend", ...legend),
    plot,
    make(
      "div",
      "scale quiet",
      make("span", "", period),
      make("span", "", `0 to ${chart.format(top)}`),
    ),
  );
}

/** @param {Status} status */
export function drawCharts(status) {
  // A restart, or another replica behind the same address, has totals of its own.
  samples = samples.filter((sample) =>
    sample.started === status.started && sample.uptime_s >= status.uptime_s - SPAN_MAX_S
  );
  samples.push({ ...status, engines: [] });

  for (const chart of charts) draw(chart, samples[0], status);
}

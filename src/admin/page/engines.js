// The table of engines. Rows are kept and changed in place, so that a button keeps its focus.

import { address, count, duration, find, make, rough, words } from "./view.js";

/**
 * @typedef {{url: string, name: string, role: string, state: string, drained: boolean,
 *   models: string[], in_flight: number, prefilling: number, others_requests: number,
 *   cache_tokens: number, cache_held_tokens: number, feed: string, feed_blocks: number | null,
 *   feed_age_s: number | null}} Engine
 */

const ROWS_MAX = 200;

/** @type {Map<string, HTMLElement>} */
let rows = new Map();

/** @type {(engine: Engine) => string} */
const toneOf = ({ state }) => ({ ready: "good", drained: "wary", asleep: "wary" })[state] ?? "bad";

/** @type {(engine: Engine) => string} */
function describeFeed(engine) {
  if (engine.feed === "none") return "none";
  return `${engine.feed}, ${rough(engine.feed_blocks)} blocks, ${duration(engine.feed_age_s)} ago`;
}

/** @type {(engine: Engine, tracksCache: boolean) => HTMLElement} */
function updateRow(engine, tracksCache) {
  const held = rough(tracksCache ? engine.cache_held_tokens : null);
  const cells = [
    ["", address(engine.url)],
    ["", engine.role],
    [`dot ${toneOf(engine)}`, words(engine.state)],
    ["", engine.models.join(", ")],
    ["number", count(engine.in_flight)],
    ["number", count(engine.prefilling)],
    ["number", count(engine.others_requests)],
    ["number", `${held} of ${rough(engine.cache_tokens)}`],
    [{ none: "quiet", lost: "bad" }[engine.feed] ?? "", describeFeed(engine)],
  ];
  const row = rows.get(engine.url) ??
    make("tr", "", ...cells.map(() => make("td", "")), make("td", "number", make("button", "")));

  cells.forEach(([className, text], index) => {
    const cell = /** @type {HTMLElement} */ (row.children[index]);
    cell.className = className;
    cell.title = index === 0 ? `${engine.url} ${engine.name}`.trim() : text;
    if (cell.textContent !== text) cell.textContent = text;
  });

  const button = /** @type {HTMLElement} */ (row.querySelector("button"));
  button.textContent = engine.drained ? "Resume" : "Drain";
  button.dataset.action = engine.drained ? "resume" : "drain";
  button.dataset.url = engine.url.replace(/@\d+$/, "");
  button.title = button.dataset.url === engine.url ? "" : "All ranks of this engine";
  return row;
}

/** @type {(engines: Engine[], tracksCache: boolean) => void} */
export function drawEngines(engines, tracksCache) {
  const wanted = find("#engine-filter").value.trim().toLowerCase();
  const matching = engines.filter((engine) =>
    [engine.url, engine.name, engine.role, words(engine.state), ...engine.models]
      .some((text) => text.toLowerCase().includes(wanted))
  );

  // In a long list, those in trouble would go unseen. Draining moves no row from under the pointer.
  const { ill = [], well = [] } = Object.groupBy(
    matching.toSorted((one, other) => other.role.localeCompare(one.role)),
    (engine) => toneOf(engine) === "bad" ? "ill" : "well",
  );
  const shown = [...ill, ...well].slice(0, ROWS_MAX);

  const { ready = [], ...others } = Object.groupBy(engines, (engine) => engine.state);
  find("#engine-count").textContent = [
    `${count(ready.length)} of ${count(engines.length)} ready`,
    ...Object.entries(others).map(([state, all = []]) => `${count(all.length)} ${words(state)}`),
    ...(shown.length < engines.length ? [`${count(shown.length)} shown`] : []),
  ].join(", ");

  const before = [...rows.keys()].join(" ");
  rows = new Map(shown.map((engine) => [engine.url, updateRow(engine, tracksCache)]));
  if ([...rows.keys()].join(" ") !== before) {
    find("#engines tbody").replaceChildren(...rows.values());
  }
}

// The table of engines. Rows are kept and changed in place, so that a button keeps its focus.

import {
  address,
  count,
  duration,
  find,
  labelCells,
  make,
  placeChildren,
  rough,
  setText,
  words,
} from "./view.js";

/**
 * @typedef {{url: string, name: string, role: string, state: string, health: string,
 *   drained: boolean, models: string[], in_flight: number, prefilling: number,
 *   others_requests: number, cache_tokens: number, cache_held_tokens: number, feed: string,
 *   feed_blocks: number | null, feed_age_s: number | null}} Engine
 */

const ROWS_MAX = 200;

/** @type {Map<string, HTMLElement>} */
let rows = new Map();

let drawnFilter = "";

/**
 * The URL without a rank, since a drain applies to all of an engine's ranks.
 * @type {(engine: Engine) => string}
 */
export const serverOf = (engine) => engine.url.replace(/@\d+$/, "");

/** @type {(engine: Engine) => string} */
const toneOf = ({ health, drained }) =>
  ({ ready: drained ? "wary" : "good", asleep: "wary" })[health] ?? "bad";

/** @type {(engine: Engine) => string} */
const describeState = ({ state, health }) =>
  words(state === health || health === "ready" ? state : `${state}, ${health}`);

/** @type {(engine: Engine) => string} */
function describeFeed(engine) {
  if (engine.feed === "none") return "none";
  return `${engine.feed}, ${rough(engine.feed_blocks)} blocks, ${duration(engine.feed_age_s)} ago`;
}

/** @type {(engine: Engine, tracksCache: boolean) => HTMLElement} */
function updateRow(engine, tracksCache) {
  const held = rough(tracksCache ? engine.cache_held_tokens : null);
  const name = engine.url.includes(engine.name) ? "" : `\n${engine.name}`;
  const cells = [
    ["name", address(engine.url) + name],
    ["", engine.role],
    [`dot ${toneOf(engine)}`, describeState(engine)],
    ["name", engine.models.join(", ")],
    ["number", count(engine.in_flight)],
    ["number", count(engine.prefilling)],
    ["number", count(engine.others_requests)],
    ["number", `${held} of ${rough(engine.cache_tokens)}`],
    [{ none: "quiet", lost: "bad" }[engine.feed] ?? "wraps", describeFeed(engine)],
  ];
  const row = rows.get(engine.url) ??
    make("tr", "", ...cells.map(() => make("td", "")), make("td", "action", make("button", "")));

  cells.forEach(([className, text], index) => {
    const cell = /** @type {HTMLElement} */ (row.children[index]);
    cell.className = className;
    setText(cell, text);
  });

  const button = /** @type {HTMLElement} */ (row.querySelector("button"));
  const verb = engine.drained ? "Resume" : "Drain";
  const ranks = serverOf(engine) === engine.url ? "" : "all ranks of ";
  setText(button, verb);
  button.dataset.action = verb.toLowerCase();
  button.dataset.url = serverOf(engine);
  button.title = button.ariaLabel = `${verb} ${ranks}${address(serverOf(engine))}`;
  return row;
}

/** @type {(engines: Engine[], tracksCache: boolean) => void} */
function updateInPlace(engines, tracksCache) {
  const present = new Map(engines.map((engine) => [engine.url, engine]));
  for (const [url, row] of rows) {
    const engine = present.get(url);
    if (engine) updateRow(engine, tracksCache);
    else Object.assign(row.children[2], { className: "dot quiet", textContent: "removed" });
  }
}

/** @type {(engines: Engine[], tracksCache: boolean) => void} */
export function drawEngines(engines, tracksCache) {
  const wanted = find("#engine-filter").value.trim().toLowerCase();
  const matching = engines.filter((engine) =>
    [engine.url, engine.name, engine.role, describeState(engine), ...engine.models]
      .some((text) => text.toLowerCase().includes(wanted))
  );

  // In a long list, those in trouble would go unseen.
  const { ill = [], well = [] } = Object.groupBy(
    matching.toSorted((one, other) => other.role.localeCompare(one.role)),
    (engine) => toneOf(engine) === "bad" ? "ill" : "well",
  );
  const shown = [...ill, ...well].slice(0, ROWS_MAX);

  const { ready = [], ...others } = Object.groupBy(engines, describeState);

  // No other engine's button may come under the pointer just as it is pressed.
  const isAimedAt = wanted === drawnFilter && find("#engines :is(.action:hover, [aria-disabled])");
  const isOutOfOrder = shown.map((engine) => engine.url).join() !== [...rows.keys()].join();
  find("#engine-count").textContent = [
    `${count(ready.length)} of ${count(engines.length)} ready`,
    ...Object.entries(others).map(([state, all = []]) => `${count(all.length)} ${state}`),
    ...(shown.length < engines.length ? [`${count(shown.length)} shown`] : []),
    ...(isAimedAt && isOutOfOrder ? ["rows stay in place while you point at a button"] : []),
  ].join(", ");

  if (isAimedAt) {
    updateInPlace(engines, tracksCache);
    return;
  }
  drawnFilter = wanted;
  rows = new Map(shown.map((engine) => [engine.url, updateRow(engine, tracksCache)]));
  placeChildren(find("#engines tbody"), [...rows.values()]);
  labelCells(find("#engines"));
}

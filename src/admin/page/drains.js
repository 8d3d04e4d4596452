// Draining and resuming engines, and telling the operator when a drain has failed or been lost.

import { ask } from "./api.js";
import { serverOf } from "./engines.js";
import { address, find, make, placeChildren } from "./view.js";

/**
 * @import { Engine } from "./engines.js"
 * @import { Status } from "./page.js"
 * @typedef {{started: number, drained: string[], lost: string[]}} Memory
 */

// After a click the buttons rest for longer than the slowest double click takes.
const REST_MS = 800;

// The router forgets its drains when it restarts, so the browser remembers them.
const MEMORY_KEY = `kvroute-drains ${location.pathname}`;
const LOST_MAX = 200;

/** @type {{action: string, url: string, message: string} | null} */
let failure = null;

/** @type {Map<string, HTMLElement>} */
let notices = new Map();

/** @returns {Memory} */
const recall = () =>
  JSON.parse(localStorage.getItem(MEMORY_KEY) ?? '{"started": 0, "drained": [], "lost": []}');

/** @param {Memory} memory */
const remember = (memory) => localStorage.setItem(MEMORY_KEY, JSON.stringify(memory));

/** @type {(engine: Engine) => boolean} */
const isServing = (engine) =>
  !engine.drained && !["unhealthy", "unreachable", "asleep"].includes(engine.health);

/**
 * What the engine does for the fleet, in words, with one item for each model and role.
 * @type {(engine: Engine) => string[]}
 */
function dutiesOf({ models, role }) {
  const roles = { both: ["prefill", "decode"], none: [] }[role] ?? [role];
  return roles.flatMap((one) =>
    (models.length > 0 ? models : ["unlisted models"]).map((model) =>
      one === "whole" ? model : `${model} (${one})`
    )
  );
}

/** @type {(url: string) => Promise<boolean>} */
async function confirmDrain(url) {
  // What the page shows may be from before another drain.
  const { engines } = /** @type {Status} */ (await ask("status"));
  const { own = [], others = [] } = Object.groupBy(
    engines.filter(isServing),
    (engine) => serverOf(engine) === url ? "own" : "others",
  );
  const covered = new Set(others.flatMap(dutiesOf));
  const left = [...new Set(own.flatMap(dutiesOf))].filter((duty) => !covered.has(duty));
  return left.length === 0 || confirm(
    `${address(url)} is the last engine that is serving ${left.join(", ")}. ` +
      "New requests will be refused, unless they have a fallback.\n\nDrain it anyway?",
  );
}

/** @type {(action: string, url: string) => Promise<void>} */
async function act(action, url) {
  if (action === "dismiss-failure") {
    failure = null;
  } else if (action === "dismiss-loss") {
    const memory = recall();
    remember({ ...memory, lost: memory.lost.filter((one) => one !== url) });
  } else {
    try {
      if (action === "resume" || await confirmDrain(url)) await ask(action, { url });
      failure = null;
    } catch (error) {
      failure = { action, url, message: /** @type {Error} */ (error).message };
    }
  }
}

/** @param {() => Promise<void>} refresh */
export function watchDrainButtons(refresh) {
  document.addEventListener("click", async (event) => {
    const button = /** @type {HTMLElement} */ (event.target);
    const { action, url } = button.dataset;
    if (!action || !url || button.ariaDisabled || event.detail > 1) return;

    // All rest, in case the page shifts. Unlike `disabled`, this lets a button keep the focus.
    const buttons = document.querySelectorAll("[data-action]");
    for (const each of buttons) each.ariaDisabled = "true";
    await act(action, url);
    await refresh();
    setTimeout(() => buttons.forEach((each) => each.ariaDisabled = null), REST_MS);
  });
}

/** @type {(text: string, url: string, buttons: Record<string, string>) => [string, HTMLElement]} */
function notice(text, url, buttons) {
  const controls = Object.entries(buttons).map(([action, label]) => {
    const button = make("button", "", label);
    Object.assign(button.dataset, { action, url });
    button.ariaLabel = `${label}: ${address(url)}`;
    return button;
  });
  const fresh = make("p", "notice", make("span", "", text), ...controls);
  fresh.role = "alert";
  return [text, notices.get(text) ?? fresh];
}

/** @param {Status} status */
export function drawDrainNotices({ started, engines }) {
  const present = new Set(engines.map(serverOf));
  const drained = new Set(engines.filter((engine) => engine.drained).map(serverOf));
  const memory = recall();
  const lost = [...new Set([...memory.lost, ...(memory.started === started ? [] : memory.drained)])]
    .filter((url) => !drained.has(url));
  remember({ started, drained: [...drained], lost: lost.slice(-LOST_MAX) });

  // An order whose reply was lost may have been carried out all the same.
  const isDone = failure && present.has(failure.url) &&
    drained.has(failure.url) === (failure.action === "drain");
  if (isDone) failure = null;

  const all = lost.filter((url) => present.has(url)).map((url) =>
    notice(
      `${
        address(url)
      } is no longer drained: the router has restarted, or another replica answered.`,
      url,
      { drain: "Drain again", "dismiss-loss": "Dismiss" },
    )
  );
  if (failure) {
    const text = `Could not ${failure.action} ${address(failure.url)}: ${failure.message}`;
    all.push(notice(text, failure.url, { "dismiss-failure": "Dismiss" }));
  }
  notices = new Map(all);
  placeChildren(find("#notices"), [...notices.values()]);
}

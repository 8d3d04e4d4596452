// Elements and figures. Text only ever goes in as text nodes, so no name can become markup.

/** @typedef {Node | string} Content */

/**
 * @param {string} tag
 * @param {string} className
 * @param {Content[]} children
 * @returns {HTMLElement}
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {string} selector
 * @returns {HTMLInputElement}
 */
export function find(selector) {
  return /** @type {HTMLInputElement} */ (document.querySelector(selector));
}

/** @typedef {(value: number | null) => string} Format */

/** @type {(format: (value: number) => string) => Format} */
const orDash = (format) => (value) => value === null || Number.isNaN(value) ? "–" : format(value);

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = orDash((value) => value.toLocaleString("en"));
export const rough = orDash((value) => compact.format(value));
export const rate = orDash((value) => rough(value < 10 ? Number(value.toPrecision(2)) : value));
export const share = orDash((value) => `${Math.round(100 * value)}%`);
export const duration = orDash((seconds) => {
  if (seconds < 1) return `${(1000 * seconds).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
});

/** @type {(name: string) => string} */
export const words = (name) => name.replaceAll("_", " ");

/** @type {(url: string) => string} */
export const address = (url) => url.replace(/^http:\/\//, "");

/**
 * @param {HTMLElement} container
 * @param {{name: string, note: string, tone: string, value: number}[]} rows
 * @param {string} emptyText
 */
export function drawBars(container, rows, emptyText) {
  const total = rows.reduce((sum, row) => sum + row.value, 0);
  if (total === 0) {
    container.replaceChildren(make("p", "quiet", emptyText));
    return;
  }

  container.replaceChildren(...rows.flatMap((row) => {
    const fill = make("div", row.tone);
    fill.style.width = `${100 * row.value / total}%`;
    return [
      make("span", "label", make("span", "", row.name), make("small", "", row.note)),
      make("div", "track", fill),
      make("span", "number", share(row.value / total)),
      make("small", "number", rough(row.value)),
    ];
  }));
}

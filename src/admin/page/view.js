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

/**
 * Leaves the text alone if it is the same, so that a selection lasts and nothing is read out twice.
 * @type {(element: Element, text: string) => void}
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Does what replaceChildren does, but moves the others around the child that has the focus, since an
 * element loses the focus when it is taken out.
 * @type {(parent: HTMLElement, children: HTMLElement[]) => void}
 */
export function placeChildren(parent, children) {
  const present = [...parent.children];
  const isSame = present.length === children.length &&
    present.every((child, index) => child === children[index]);
  if (isSame) return;

  const place = children.findIndex((child) => child.contains(document.activeElement));
  if (place < 0) {
    if (parent.contains(document.activeElement)) {
      /** @type {HTMLElement} */ (parent.closest("[tabindex]")).focus({ preventScroll: true });
    }
    parent.replaceChildren(...children);
    return;
  }
  for (const child of present) if (child !== children[place]) child.remove();
  parent.prepend(...children.slice(0, place));
  parent.append(...children.slice(place + 1));
}

/**
 * On a narrow screen each row of a table of the class "stacks" becomes a block, in which every cell
 * shows the heading of its column.
 * @type {(table: HTMLElement) => void}
 */
export function labelCells(table) {
  const headings = [...table.querySelectorAll("th")].map((heading) => heading.textContent);
  for (const cell of table.querySelectorAll("td")) cell.dataset.label = headings[cell.cellIndex];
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

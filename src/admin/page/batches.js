// The progress of the batch jobs that have not ended.

import { count, find, make, setText, words } from "./view.js";

/**
 * @typedef {{id: string, status: string, model: string | null, total: number, completed: number,
 *   failed: number}} Job
 * @typedef {{paused: string | null, jobs: Job[]}} Batches
 */

/** @param {Job} job */
function drawJob(job) {
  const done = job.completed + job.failed;
  const fill = make("div", job.failed > 0 ? "wary" : "good");
  fill.style.width = `${100 * done / Math.max(job.total, 1)}%`;
  const note = [job.model, words(job.status), job.failed > 0 && `${count(job.failed)} failed`];
  return [
    make(
      "span",
      "label",
      make("span", "", job.id),
      make("small", "", note.filter(Boolean).join(", ")),
    ),
    make("div", "track", fill),
    make("span", "number", count(done)),
    make("small", "number", `of ${count(job.total)}`),
  ];
}

/** @param {Batches | null} batches */
export function drawBatches(batches) {
  find("#batches").hidden = !batches?.jobs.length;
  setText(find("#batches h2 small"), batches?.paused ? `paused: ${batches.paused}` : "");
  find("#batches .bars").replaceChildren(...(batches?.jobs ?? []).flatMap(drawJob));
}

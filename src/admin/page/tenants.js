// The usage of the busiest tenants, with a row for each model that a tenant has used.

import { count, find, labelCells, make, rough, share, words } from "./view.js";

/**
 * @typedef {{model: string, requests: number, prompt_tokens: number, cached_tokens: number,
 *   output_tokens: number, estimated_tokens: number}} Usage
 * @typedef {{name: string, limit: number, used: number, refusals: number}} Quota
 * @typedef {{name: string, class: string, weight: number, in_flight: number, quotas: Quota[],
 *   models: Usage[]}} Tenant
 */

/** @type {Usage} */
const UNUSED = {
  model: "–",
  requests: 0,
  prompt_tokens: 0,
  cached_tokens: 0,
  output_tokens: 0,
  estimated_tokens: 0,
};

/** @param {Quota} quota */
function drawQuota({ name, limit, used, refusals }) {
  const text = `${rough(used)} of ${rough(limit)} ${words(name.replace("max_", ""))}`;
  const refused = refusals > 0 ? `, ${count(refusals)} refused` : "";
  return make("div", used >= limit ? "wary" : "", text + refused);
}

/** @type {(tenant: Tenant, usage: Usage, isFirst: boolean) => HTMLElement} */
function drawRow(tenant, usage, isFirst) {
  return make(
    "tr",
    "",
    make("td", "name", tenant.name),
    make("td", "name", usage.model),
    make("td", "number", count(usage.requests)),
    make("td", "number", rough(usage.prompt_tokens)),
    make("td", "number", share(usage.cached_tokens / usage.prompt_tokens)),
    make("td", "number", rough(usage.output_tokens)),
    make("td", "number", rough(usage.estimated_tokens)),
    make("td", "number", isFirst ? count(tenant.in_flight) : ""),
    make("td", "wraps", isFirst ? `${tenant.class}, weight ${tenant.weight}` : ""),
    make("td", "wraps", ...(isFirst ? tenant.quotas.map(drawQuota) : [])),
  );
}

/** @type {(tenants: Tenant[], total: number) => void} */
export function drawTenants(tenants, total) {
  const part = total > tenants.length ? `the ${tenants.length} busiest of ${count(total)}, ` : "";
  find("#tenants").hidden = total === 0;
  find("#tenants h2 small").textContent = `${part}since the router started`;
  find("#tenants tbody").replaceChildren(...tenants.flatMap((tenant) => {
    const models = tenant.models.length > 0 ? tenant.models : [UNUSED];
    return models.map((usage, index) => drawRow(tenant, usage, index === 0));
  }));
  labelCells(find("#tenants table"));
}

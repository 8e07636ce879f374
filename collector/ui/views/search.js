// Search: the durations of the spans that match a filter, and the traces of those chosen.

import { during, get, getBusyPart } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { filterBox } from "../lib/filter.js";
import * as format from "../lib/format.js";
import { card, choice, figurePairs, iconButton, stats } from "../lib/parts.js";
import { fixed, rangePicker } from "../lib/range.js";
import { current, href, remember } from "../lib/route.js";
import { empty, failure, notice } from "../lib/states.js";
import { isArriving, scaleBars, traceList, traceRow } from "../lib/traces.js";
import { heatMap } from "./heat-map.js";

/** @typedef {import("./heat-map.js").Region} Region */

const PAGE = 50;
/** How many pages of traces that are still arriving it looks past. */
const SKIPPED_PAGES = 20;
const COLUMNS = 90;

/** @type {View} */
export const search = {
  title: "Search",
  controls: (route) => [filterBox(route), rangePicker(route)],
  async content({ params }, signal) {
    const { filter } = params;
    const asked = { filter, ...during(params), points: COLUMNS };
    const { reply: histogram } = await getBusyPart("histogram", asked, signal, (/** @type {Api.Histogram} */ it) => [it.series]);
    const { figures } = histogram;
    const [results, chosen] = [h("div"), h("span.chosen")];
    const heat = heatMap(histogram, choose);
    let listing = new AbortController();

    /** @param {Region} region */
    function choose({ from, to, min, max }) {
      remember({ from, to, min, max });
      list();
    }

    async function list() {
      listing.abort();
      const stop = AbortSignal.any([signal, (listing = new AbortController()).signal]);
      const region = chosenRegion();
      const { from = histogram.start, to = histogram.end, min, max } = region;
      const described = describe(region);
      heat.mark(region);
      fill(chosen, described && [described, iconButton("close", "Clear the selection", () => choose({}))]);
      const query = {
        filter: format.allOf(filter, !!min && `duration>=${min}ns`, !!max && `duration<${max}ns`),
        ...fixed({ start: from, end: to }),
        order: current().params.order,
      };
      results.ariaBusy = "true";
      const shown = await pages(query, Boolean(filter || described), stop).catch((error) => !stop.aborted && failure(error));
      if (stop.aborted) return;
      fill(results, shown ?? notice("No traces here", "Drag over another part of the heat map, or clear the selection."));
      results.ariaBusy = "false";
      return shown;
    }

    // Spans kept outside the sample are found but not counted, so only the list can tell.
    if (!(await list()) && !figures.count) return empty("traces");
    /** @param {string} label @param {number | null} least */
    const tail = (label, least) => least && h("button", { onclick: () => choose({ min: Math.floor(least) }) }, label);
    const order = choice("Order", { newest: "Newest", slowest: "Slowest" }, params.order ?? "newest", (value) => {
      remember({ order: value });
      list();
    });
    return [
      figures.count > 0 && h("section.card", null,
        h("div.summary", null,
          stats([["Spans", format.count(figures.count)], ...figurePairs(figures)]),
          h("div.actions", null,
            tail("Slowest 5%", figures.p95),
            tail("Slowest 1%", figures.p99),
            h("a.button", { href: href("patterns", { filter }) }, "Patterns"),
            h("a.button.primary", { href: href("why", { filter }) }, "Why slow?"))),
        heat.element,
        h("footer", null, "Drag over the heat map or the histogram to list those traces.", h("span.aside", null, format.coverage(histogram)))),
      card(["Traces", chosen], order, results),
    ];
  },
};

/** @returns {Region} */
function chosenRegion() {
  const { params } = current();
  const [from, to, min, max] = ["from", "to", "min", "max"].map((name) => Number(params[name]) || undefined);
  return { from, to, min, max };
}

/** @param {Region} region */
function describe({ from, to, min, max }) {
  const [least, most] = [min, max].map(format.duration);
  const durations = min && max ? `${least} to ${most}` : min ? `${least} or more` : max && `under ${most}`;
  return [durations, from && to && format.period({ start: from, end: to })].filter(Boolean).join(", ");
}

/**
 * The first page of traces with a button for the next, or null. Those that are still arriving wait
 * behind a button of their own, unless there are no others.
 * @param {Params} query @param {boolean} filtered @param {AbortSignal} signal
 */
async function pages(query, filtered, signal) {
  const { element, rows } = traceList(filtered);
  const [more, reveal] = [h("button.more", null, "Show more"), h("button.more", { hidden: true })];
  /** @type {Api.FoundTrace[]} */
  const arriving = [];
  /** @param {string} [after] */
  async function load(after, skips = SKIPPED_PAGES) {
    more.disabled = true;
    /** @type {Api.Found} */
    const { traces, next } = await get("search", { ...query, limit: PAGE, after }, signal);
    /** @type {Api.FoundTrace[]} */
    const whole = [];
    traces.forEach((trace) => (isArriving(trace) ? arriving : whole).push(trace));
    if (!whole.length && next && skips) return load(next, skips - 1);
    rows.append(...whole.map((trace) => traceRow(trace, filtered)));
    scaleBars(rows);
    Object.assign(reveal, { hidden: !arriving.length, textContent: `Show ${format.count(arriving.length)} still arriving` });
    Object.assign(more, { disabled: false, hidden: !next });
    more.onclick = () => load(next ?? undefined).catch((error) => signal.aborted || more.replaceWith(failure(error)));
  }
  reveal.onclick = () => {
    rows.prepend(...arriving.splice(0).map((trace) => traceRow(trace, filtered)));
    scaleBars(rows);
    reveal.hidden = true;
  };
  await load();
  if (!rows.childElementCount) reveal.click();
  return rows.childElementCount ? [reveal, element, more] : null;
}

// A list of traces, as search and the live view show it.

import { h } from "./dom.js";
import { colour, greatest, length, stack } from "./draw.js";
import * as format from "./format.js";
import { named, tag } from "./parts.js";
import { traceHref } from "./route.js";

const ARRIVING_MS = 10_000;

/** A parent is recorded when it ends, so a running request has only its finished calls. @param {Api.FoundTrace} trace */
export const isArriving = ({ orphans, start, duration }) => orphans > 0 && Date.now() - (Number(start) + duration) / 1e6 < ARRIVING_MS;

/** @param {Api.FoundTrace} trace @param {boolean} filtered whether the matching span is worth pointing at */
export function traceRow(trace, filtered) {
  const { root, matched, services } = trace;
  const isDeeper = filtered && matched.spanId !== root.spanId;
  const parts = services.map(({ name, spans }) => ({ value: spans, colour: colour(name), title: `${name}: ${format.counted(spans, "span")}` }));
  return h("a.found", { href: traceHref(trace.traceId, isDeeper ? matched.spanId : undefined), style: { "--duration": trace.duration } },
    h("span.faint", null, format.moment(Number(trace.start) / 1e6)),
    h("span.what", null,
      named(root.service, root.name),
      trace.errors > 0 && tag(`${format.count(trace.errors)} failed`, "bad"),
      trace.orphans > 0 && (isArriving(trace) ? tag("still arriving") : tag("incomplete", "warn", "Some spans' parents are missing"))),
    h("span.what", null, isDeeper && [named(matched.service, matched.name), h("span.faint", null, format.duration(matched.duration))]),
    h("span.number", null, format.count(trace.spans)),
    stack(parts),
    h("span.number", null, format.duration(trace.duration)),
    h("span.meter", null, h("i", { class: root.failed && "failed" })));
}

/** An empty list under its headings. Arrow keys move along it. @param {boolean} filtered */
export function traceList(filtered) {
  const rows = h("div.rows");
  rows.onkeydown = (event) => {
    const [from, step] = [document.activeElement, { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key]];
    const to = step && (step > 0 ? from?.nextElementSibling : from?.previousElementSibling);
    if (!(to instanceof HTMLElement)) return;
    event.preventDefault();
    to.focus();
  };
  const heads = ["Started", "Request", filtered ? "Matching span" : "", "Spans", "Services", "Duration", ""];
  const head = h("div.found.head", null, heads.map((text) => h("span", { class: /Spans|Duration/.test(text) && "number" }, text)));
  return { element: h("div.traces", { class: filtered && "filtered" }, head, rows), rows };
}

/** Scales each row's bar to the longest. @param {HTMLElement} rows */
export function scaleBars(rows) {
  const all = [...rows.querySelectorAll("a")];
  const durations = all.map((row) => Number(row.style.getPropertyValue("--duration")));
  const most = greatest(durations);
  all.forEach((row, i) => row.style.setProperty("--share", length(durations[i] / most)));
}

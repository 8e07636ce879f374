// Drawing, in SVG: colours, axes, dragging, tooltips and the small charts that views share. Colours
// are the style sheet's, so a change of theme redraws nothing.

import { build, fill, h } from "./dom.js";
import * as format from "./format.js";

/** @typedef {{ x: number, y: number }} Point */

/** @param {string} selector @param {import("./dom.js").Attributes | null} attributes @param {Child[]} children */
export function svg(selector, attributes = null, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

const COLOURS = 10;
/** @type {Map<string, number>} */
const dealt = new Map();
/** The colours of this round of dealing. @type {Set<number>} */
const taken = new Set();

/**
 * A service's colour: the one that its name picks, or else the next that is free. No two share one
 * until all are taken. Dealt in the order of the collector's list, they are the same at every load.
 * @param {string} service
 */
export function colour(service) {
  let index = dealt.get(service);
  if (index === undefined) {
    if (taken.size === COLOURS) taken.clear();
    index = [...service].reduce((hash, it) => (hash * 31 + it.charCodeAt(0)) % 65521, 0) % COLOURS;
    while (taken.has(index)) index = (index + 1) % COLOURS;
    dealt.set(service, index);
    taken.add(index);
  }
  return nthColour(index);
}

/** @param {number} index */
export const nthColour = (index) => `var(--series-${index % COLOURS})`;

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** A share as a CSS length. @param {number} share */
export const length = (share) => `${(clamp(share || 0, 0, 1) * 100).toFixed(3)}%`;

/** The greatest of any number of values, or 0. @param {(number | null)[]} values */
export const greatest = (values) => values.reduce((/** @type {number} */ most, it) => Math.max(most, it ?? 0), 0);

/** @param {number} from @param {number} to @param {number} step */
function multiples(from, to, step, offset = 0) {
  const first = Math.ceil((from - offset) / step);
  const count = Math.floor((to - offset) / step) - first + 1;
  return Array.from({ length: count }, (_, i) => (first + i) * step + offset);
}

/** The least of 1, 2 or 5 times a power of ten that reaches `rough`. @param {number} rough */
export function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
}

/** Round durations in a range, at most about `most`. @param {number} from @param {number} to @param {number} most */
export const ticks = (from, to, most) => multiples(from, to, roundStep(Math.max(1, (to - from) / most)));

const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 10800, 21600, 43200, 86400];

/** Round times of day along an axis. @param {Api.Range} range @param {number} left @param {number} right @param {number} y */
export function timeAxis({ start, end }, left, right, y) {
  const rough = (end - start) / 1000 / Math.max(1, (right - left) / 80);
  const step = CLOCK_STEPS.find((it) => it >= rough) ?? 86400 * roundStep(rough / 86400);
  return multiples(start, end, step * 1000, new Date(start).getTimezoneOffset() * 60e3).map((time) => {
    const x = left + ((time - start) / (end - start)) * (right - left);
    const text = format.clock(time) === "00:00:00" ? format.day(time) : format.clock(time, step < 60);
    return x < right - 20 && svg("text", { x, y, "text-anchor": "middle" }, text);
  });
}

/** A drawing as wide as its place. @param {number} height @param {string} label @param {(width: number) => Child} draw */
export function drawing(height, label, draw) {
  const picture = svg("svg", { width: "100%", height, role: "img", "aria-label": label });
  const frame = h("div.drawing", { style: { height: `${height}px` } }, picture);
  const redraw = () => frame.clientWidth > 0 && fill(picture, draw(frame.clientWidth));
  new ResizeObserver(redraw).observe(frame);
  return frame;
}

/** @param {Element} element @param {MouseEvent} event @returns {Point} */
export function pointIn(element, event) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return { x: clamp(event.clientX - left, 0, width), y: clamp(event.clientY - top, 0, height) };
}

/**
 * Lets the user drag out a stretch, or with `area` a rectangle. `done` gets its two corners, or
 * `click` the place of a press that did not move.
 * @param {HTMLElement} element @param {(low: Point, high: Point) => void} done
 * @param {{ area?: boolean, click?: (at: Point) => void }} options
 */
export function brush(element, done, { area = false, click } = {}) {
  element.classList.add("brushable");
  element.onpointerdown = (down) => {
    if (down.button !== 0) return;
    const [first, box] = [pointIn(element, down), h("div.brush")];
    /** @param {PointerEvent} event */
    const corners = (event) => {
      const { x, y } = pointIn(element, event);
      return [Math.min, Math.max].map((pick) => ({ x: pick(first.x, x), y: pick(first.y, y) }));
    };
    element.setPointerCapture(down.pointerId);
    element.onpointermove = (event) => {
      const [low, high] = corners(event);
      const [top, height] = area ? [`${low.y}px`, `${high.y - low.y}px`] : ["0", "100%"];
      Object.assign(box.style, { left: `${low.x}px`, width: `${high.x - low.x}px`, top, height });
      element.append(box);
    };
    element.onpointerup = element.onpointercancel = (event) => {
      element.onpointermove = element.onpointerup = element.onpointercancel = null;
      box.remove();
      if (event.type === "pointercancel") return;
      const [low, high] = corners(event);
      if (high.x - low.x > 4 || (area && high.y - low.y > 4)) done(low, high);
      else click?.(low);
    };
  };
}

const tip = h("div.tooltip", { role: "tooltip" });
addEventListener("hashchange", () => tip.remove());

/** Shows beside the pointer what `describe` says of its place. @param {HTMLElement} element @param {(at: Point) => Child} describe */
export function tooltip(element, describe) {
  element.addEventListener("pointerleave", () => tip.remove());
  element.addEventListener("pointermove", (event) => {
    const content = !event.buttons && describe(pointIn(element, event));
    if (!content) return tip.remove();
    fill(tip, content);
    document.body.append(tip);
    const fits = event.clientX + tip.offsetWidth + 24 < innerWidth;
    const x = event.clientX + (fits ? 14 : -14 - tip.offsetWidth);
    tip.style.translate = `${x}px ${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  });
}

/**
 * A line with gaps where there is no value. A value with no neighbour shows as a dot.
 * @param {(number | null)[]} values @param {(index: number) => number} x @param {(value: number) => number} y @param {string} stroke
 */
export function line(values, x, y, stroke) {
  /** @param {number} index */
  const has = (index) => typeof values[index] === "number";
  const steps = values.map((value, i) => {
    const at = `${x(i).toFixed(1)} ${y(value ?? 0).toFixed(1)}`;
    return !has(i) ? "" : has(i - 1) ? `L${at}` : `M${at}${has(i + 1) ? "" : "m-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0"}`;
  });
  return svg("path.line", { d: steps.join(""), style: { stroke } });
}

/** @param {(number | null)[]} values @param {string} stroke */
export function sparkline(values, stroke) {
  const most = greatest(values) || 1;
  const path = line(values, (i) => 2 + ((i + 0.5) / values.length) * 76, (value) => 18 - (value / most) * 16, stroke);
  return svg("svg.sparkline", { width: 80, height: 20, "aria-hidden": true }, svg("path.grid", { d: "M2 18.5H78" }), path);
}

/** A bar that fills a share of its track. @param {number} share */
export const meter = (share, background = "var(--accent)") =>
  h("span.meter", null, h("i", { style: { width: length(share), background } }));

/** A bar of parts, each as wide as its value. @param {{ value: number, colour: string, title: string }[]} parts */
export function stack(parts) {
  const total = parts.reduce((sum, part) => sum + part.value, 0);
  const shown = parts.filter((part) => part.value > 0).slice(0, 40);
  return h("span.stack", null, shown.map(({ value, colour, title }) =>
    h("i", { title, style: { width: length(value / total), background: colour } })));
}

const ICONS = {
  chevron: "m6 4 4 4-4 4",
  close: "m4 4 8 8m0-8-8 8",
  copy: "M6 6h7.5v7.5H6zM3.5 10h-1V2.5H10v1",
  download: "M8 2.5v8m-3-3 3 3 3-3M3 13.5h10",
  error: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2m0 3v3.5M8 11v0",
  file: "M8 10.5v-8m-3 3 3-3 3 3M3 10.5v3h10v-3",
  fold: "m5 2.5 3 3 3-3m-6 11 3-3 3 3",
  unfold: "m5 5.5 3-3 3 3m-6 5 3 3 3-3",
  help: "M8 1.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M6.2 6.4C6.4 4.2 9.9 4.4 9.8 6.4 9.7 7.7 8 7.6 8 9m0 2.2v0",
  link: "m6.5 9.5 3-3M7 4.5l1-1a3.2 3.2 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.2 3.2 0 0 1 3.5 8l1-1",
  minus: "M3.5 8h9",
  plus: "M3.5 8h9M8 3.5v9",
  refresh: "M13 8a5 5 0 1 1-1.7-3.8L13 6m0-3.5V6H9.5",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9m3.3 7.8 3.2 3.2",
  theme: "M13.5 9.5A5.7 5.7 0 1 1 6.5 2.5a5 5 0 0 0 7 7",
  unlocked: "M3.5 7.5h9v6h-9zm2 0V5a2.5 2.5 0 0 1 4.9-.7",
  warning: "M8 2.5 14 13H2zm0 4V9m0 2v0",
};

/** @typedef {keyof typeof ICONS} Icon */

/** @param {Icon} name */
export const icon = (name) => svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICONS[name] }));

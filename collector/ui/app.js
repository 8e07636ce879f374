// The frame round the views: navigation, loading, theme, shortcuts and dropped files.

import { forgetToken, get, token } from "./lib/api.js";
import { fill, h, isShortcut, plain } from "./lib/dom.js";
import { colour, icon } from "./lib/draw.js";
import { dialog, iconButton } from "./lib/parts.js";
import { current, go, href, refresh, traceHref } from "./lib/route.js";
import { failure, loading, notice } from "./lib/states.js";
import { live } from "./views/live.js";
import { map } from "./views/map.js";
import { overview } from "./views/overview.js";
import { patterns } from "./views/patterns.js";
import { search } from "./views/search.js";
import { shards } from "./views/shards.js";
import { chooseFile, file, openFile, trace, TRACE_KEYS } from "./views/trace.js";
import { users } from "./views/users.js";
import { why } from "./views/why.js";

/** @type {[string, View][]} */
const TABS = Object.entries({ overview, map, search, patterns, why, users, live, shards });
const VIEWS = new Map([...TABS, ["trace", trace], ["file", file]]);
/** @type {View} */
const LOST = { title: "Not found", content: async () => notice("There is no such page", "Choose a view above.") };
const THEME = "spanwire.theme";
const KEYS = [
  ["1 … 8", "Go to a view"],
  ["/", "Type a filter, or find in a trace"],
  ["t", "Go to a trace by its ID"],
  ["o", "Open a trace file"],
  ["r", "Refresh"],
  ["?", "Show these keys"],
];

const nav = h("nav", { "aria-label": "Views" });
const controls = h("div.controls");
const content = h("div.content");
const main = h("main", null, controls, content);
const traceId = h("input", {
  placeholder: "Go to trace ID", "aria-label": "Trace ID", required: true, spellcheck: "false",
  pattern: "\\s*[\\da-fA-F]{1,32}\\s*", title: "Up to 32 hex digits",
});
const signOut = h("button.quiet", { onclick: () => (forgetToken(), refresh()) }, "Sign out");
let showing = new AbortController();
let hasColours = false;

/** If this fails, the view's own request tells why. @param {AbortSignal} signal */
async function dealColours(signal) {
  /** @type {{ services: string[] } | undefined} */
  const reply = await get("services", {}, signal).catch(() => undefined);
  reply?.services.forEach(colour);
  hasColours = Boolean(reply?.services.length);
}

async function show() {
  showing.abort();
  const { signal } = (showing = new AbortController());
  const route = current();
  const view = VIEWS.get(route.view) ?? LOST;
  const focused = main.contains(document.activeElement) && document.activeElement?.id;
  // The same view keeps its old content while it loads, so that the page does not jump.
  if (main.dataset.view !== route.view) fill(content, loading());
  main.dataset.view = route.view;
  main.ariaBusy = "true";
  signOut.hidden = !token();
  document.title = plain([route.params.filter ?? route.params.service, view.title, "spanwire"].filter(Boolean).join(" · "));
  drawTabs();
  fill(controls, view.controls?.(route));
  refocus(focused);
  if (!hasColours) await dealColours(signal);
  if (signal.aborted) return;
  const shown = await view.content(route, signal).catch((error) => !signal.aborted && failure(error));
  if (signal.aborted) return;
  fill(content, shown);
  main.ariaBusy = "false";
  if (document.activeElement === document.body) refocus(focused);
}

/** @param {string | false | undefined} id */
function refocus(id) {
  const element = id && document.getElementById(id);
  if (element) element.focus();
  if (element instanceof HTMLInputElement) element.selectionStart = element.value.length;
}

/** A tab takes along the filter, if its view has one. */
function drawTabs() {
  const { view, params } = current();
  const focused = [...nav.children].indexOf(document.activeElement ?? nav);
  fill(nav, TABS.map(([name, { title }]) => {
    const filter = ["search", "patterns", "why", "live"].includes(name) ? params.filter : null;
    return h("a", { href: href(name, { filter }), "aria-current": name === view ? "page" : null }, title);
  }));
  nav.querySelectorAll("a")[focused]?.focus();
}

/** The other theme; back at the system's own, the page follows the system again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, next);
  applyTheme();
}

const applyTheme = () => (document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "");

function showKeys() {
  /** @param {string} title @param {string[][]} keys */
  const part = (title, keys) =>
    h("section", null, h("h3", null, title), h("dl.keys", null, keys.map(([key, does]) => [
      h("dt", null, key.split(" ").map((it) => (it === "…" ? it : h("kbd", null, it)))),
      h("dd", null, does),
    ])));
  dialog("Keyboard", h("div.columns", null, part("Everywhere", KEYS), part("In a trace", TRACE_KEYS)));
}

addEventListener("keydown", (event) => {
  /** @type {Record<string, (() => unknown) | undefined>} */
  const actions = {
    "/": () => main.querySelector("input")?.select(),
    t: () => traceId.focus(),
    o: chooseFile,
    r: refresh,
    "?": showKeys,
  };
  const tab = nav.querySelectorAll("a")[Number(event.key) - 1];
  const action = tab ? () => tab.click() : actions[event.key];
  if (!action || !isShortcut(event)) return;
  event.preventDefault();
  action();
});

addEventListener("dragover", (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dropping");
});
addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  document.body.classList.remove("dropping");
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  openFile(event.dataTransfer.files[0]);
});

const lookUp = h("form.look-up", null, icon("search"), traceId);
lookUp.onsubmit = (event) => {
  event.preventDefault();
  go(traceHref(traceId.value.trim()));
  lookUp.reset();
  traceId.blur();
};

applyTheme();
document.body.append(
  h("header.top", null,
    h("a.brand", { href: "#/" }, h("img", { src: "ui/icon.svg", alt: "", width: 20, height: 20 }), "spanwire"),
    nav, lookUp, signOut,
    iconButton("file", "Open a trace file (o)", chooseFile),
    iconButton("theme", "Switch between light and dark", switchTheme),
    iconButton("help", "Keyboard shortcuts (?)", showKeys)),
  main,
);
addEventListener("hashchange", show);
show();

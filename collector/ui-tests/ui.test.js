// Drives the UI of the real binary in Chromium, as a user would. Any complaint in the console fails.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { openPage, startAssigner, startBrowser, startCollector } from "./harness.js";
import { HOSTILE, hostile, large, order, otlp, shop } from "./traces.js";

const now = Date.now();
const slowOrder = order(now - 5000, () => 0.5, { host: "payments-3" });
const slowTrace = `trace/${slowOrder[0].traceId}`;
const started = [];
let browser, collector;

before(async () => {
  collector = await ownCollector();
  browser = await startBrowser();
  await collector.store([...shop(now), ...slowOrder]);
});
after(() => Promise.all([browser?.close(), ...started.map((it) => it.stop())]));

/** Opens an address. The browser logs every refused request, so a test names those it expects. */
async function visit(t, address, { from = collector, expected = /^$/ } = {}) {
  const { page, complaints } = await openPage(browser);
  t.after(async () => {
    await page.close();
    assert.deepEqual(complaints.filter((it) => !expected.test(it)), []);
  });
  await page.goto(`${from.url}/#/${address}`);
  await settled(page);
  return page;
}

async function ownCollector(options) {
  const own = await startCollector(options);
  started.push(own);
  return own;
}

const settled = (page) => page.waitForFunction(() => document.querySelector("main[aria-busy=false]") && !document.querySelector("[aria-busy=true]"));
const texts = async (page, selector) => (await page.locator(selector).first().waitFor(), page.locator(selector).allTextContents());
const heading = (page, name) => page.getByRole("heading", { name }).waitFor();
const tab = (page, name) => page.getByRole("navigation").getByRole("link", { name }).click();
const rowNames = (page) => texts(page, ".row .named > span");
const press = async (page, ...keys) => { for (const key of keys) await page.keyboard.press(key); };

/** Finds and measures in one step, since a resize replaces what is drawn. */
async function boxOf(page, selector) {
  const box = await page.waitForFunction((selector) => {
    const element = document.querySelector(selector);
    element?.scrollIntoView({ block: "nearest" });
    return element?.getBoundingClientRect().toJSON();
  }, selector);
  return box.jsonValue();
}

async function drag(page, selector, from, to) {
  const box = await boxOf(page, selector);
  const move = ([x, y]) => page.mouse.move(box.x + x * box.width, box.y + y * box.height, { steps: 2 });
  await move(from);
  await page.mouse.down();
  await move(to);
  await page.mouse.up();
}

test("from the overview, through the map, search and a waterfall, to the slow replica", async (t) => {
  const page = await visit(t, "");
  await page.getByRole("button", { name: "Service" }).click();
  assert.deepEqual(await texts(page, "tbody .named"), ["bank", "cart", "checkout", "mobile", "payments", "stock", "storefront"]);

  await tab(page, "Map");
  assert.equal((await texts(page, ".node")).length, 7);
  await page.getByRole("link", { name: "Calls from checkout to payments" }).click();
  assert.equal((await texts(page, "a.found")).length, 50);
  await page.getByRole("button", { name: "Show more" }).click();
  await page.locator("a.found").nth(99).waitFor();

  // The top of the heat map holds the 30 orders that met the slow replica, and `slowOrder`.
  await drag(page, ".drawing", [0.01, 0.01], [0.99, 0.3]);
  await settled(page);
  assert.equal((await texts(page, "a.found")).length, 31);
  await page.reload();
  assert.equal((await texts(page, "a.found")).length, 31);

  await page.locator("a.found").first().click();
  assert.deepEqual(await rowNames(page), ["POST /checkout", "Checkout/PlaceOrder", "Cart/Get", "Stock/Reserve", "Payments/Charge", "Bank/Authorize"]);
  assert.match(await page.textContent(".sentence"), /payments/);
  assert.match(await page.textContent(".details"), /fraud check passed/);

  await page.getByRole("main").getByRole("link", { name: "Why slow?" }).click();
  assert.match((await texts(page, ".causes li"))[0], /host\.name=payments-3/);
  await page.getByRole("button", { name: "Failed" }).click();
  await page.locator(".causes li", { hasText: "Stock/Reserve" }).first().waitFor();
});

test("a service has the same colour whichever view is loaded first", async (t) => {
  const colours = new Set();
  for (const address of ["overview", slowTrace, "users?service=bank"]) {
    const page = await visit(t, address);
    colours.add(await page.locator(".named:has(b:text-is('storefront')) .dot").first().getAttribute("style"));
  }
  assert.equal(colours.size, 1);
});

test("search opens with whole traces, and those still arriving are a click away", async (t) => {
  const own = await ownCollector();
  // Their spans end in a minute, so they count as arriving however slowly this runs.
  const running = Array.from({ length: 60 }, () => ({ ...order(now - 2000, () => 0.5).at(-1), end: Date.now() + 60_000 }));
  await own.store([...slowOrder, ...running]);
  const page = await visit(t, "search", { from: own });
  assert.deepEqual(await texts(page, "a.found .named > span"), ["POST /checkout"]);
  await page.getByRole("button", { name: "Show 60 still arriving" }).click();
  assert.equal((await texts(page, "a.found")).length, 61);
});

test("a filter is completed, and its mistakes are pointed at", async (t) => {
  const page = await visit(t, "search", { expected: /status of 400/ });
  await press(page, "/");
  await page.keyboard.type("service=pay");
  await page.getByRole("option", { name: "payments" }).waitFor();
  await page.waitForFunction(() => document.querySelectorAll("[role=option]").length === 1);
  await press(page, "ArrowDown", "Enter");
  await page.keyboard.type(" and duration>soon");
  await press(page, "Enter");
  await heading(page, "The filter has a mistake");
  assert.deepEqual(await texts(page, "mark"), ["soon"]);
  assert.match(await page.inputValue("#filter"), /^service=payments +and duration>soon$/);
});

test("a waterfall is folded, searched and zoomed from the keyboard, and its address keeps that", async (t) => {
  const page = await visit(t, slowTrace);
  await press(page, "j", "j", "ArrowLeft");
  assert.deepEqual(await rowNames(page), ["POST /checkout", "Checkout/PlaceOrder"]);
  await press(page, "/");
  await page.keyboard.type("FRAUD");
  await press(page, "Enter", "Escape", "c");
  assert.deepEqual(await texts(page, ".row[aria-selected=true].match .named > span"), ["Payments/Charge"]);
  assert.equal((await rowNames(page)).includes("Cart/Get"), false);

  await press(page, "j", "z");
  await page.waitForURL(/zoom=/);
  await page.reload();
  const [bar, lane] = await Promise.all([".network", ".lane"].map((part) => boxOf(page, `.row[aria-selected=true] ${part}`)));
  assert.ok(bar.width > 0.9 * lane.width, `${bar.width} of ${lane.width}`);
  assert.equal((await rowNames(page)).length, 5);

  await page.getByText("What else was this process serving?").click();
  await page.getByText("in bank on bank-1 while this one ran").waitFor();
  await page.getByRole("button", { name: "Totals" }).click();
  assert.equal((await texts(page, "tbody .named > span"))[0], "Payments/Charge");
});

test("similar traces are found by the method's whole name, though the waterfall drops its package", async (t) => {
  const own = await ownCollector();
  const name = "shop.v1.Checkout/PlaceOrder";
  await own.store([{ ...slowOrder[0], name, attributes: { "rpc.method": name } }]);
  const page = await visit(t, slowTrace, { from: own });
  assert.deepEqual(await rowNames(page), ["Checkout/PlaceOrder"]);
  await page.getByRole("link", { name: "Similar traces" }).click();
  assert.deepEqual(await texts(page, "a.found .named > span"), [name]);
});

test("a downloaded trace can be dropped on another collector's page", async (t) => {
  const page = await visit(t, slowTrace, { expected: /status of 400/ });
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: "Download" }).click()]);
  const saved = readFileSync(await download.path(), "utf8");
  const drop = async (text) => page.dispatchEvent("body", "drop", {
    dataTransfer: await page.evaluateHandle((text) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([text], "trace.json"));
      return transfer;
    }, text),
  });
  await page.goto((await ownCollector()).url);
  await heading(page, "No traces yet");
  await drop("a shopping list");
  assert.match((await texts(page, "[role=alert]"))[0], /Cannot read the file/);
  await drop(saved);
  assert.equal((await rowNames(page)).length, 6);
  await drop(otlp([...slowOrder, ...order(now, () => 0.5, { outOfStock: true })]));
  await page.getByLabel("Trace in the file").selectOption({ index: 1 });
  await page.getByRole("button", { name: "5 failed" }).waitFor();
});

test("patterns and usage split the traffic", async (t) => {
  const page = await visit(t, "patterns?filter=service=checkout and kind=server");
  assert.deepEqual(await texts(page, ".card h2"), ["192% of requests", "28.3% of requests"]);
  await tab(page, "Usage");
  await page.getByRole("link", { name: "bank" }).click();
  await heading(page, "By method");
  assert.deepEqual(await texts(page, ".card:first-child tbody .named"), ["storefront", "mobile"]);
});

test("every view of an empty collector says what to do, and the live one shows a trace arrive", async (t) => {
  const own = await ownCollector();
  const page = await visit(t, "", { from: own, expected: /status of 404|ERR_CONNECTION/ });
  for (const view of ["map", "search", "patterns", "why", "users", "overview"]) {
    await page.goto(`${own.url}/#/${view}`);
    await page.locator(`main[data-view=${view}][aria-busy=false]`).getByText("point an OpenTelemetry exporter").waitFor();
  }
  await page.goto(`${own.url}/trace/abc`);
  await heading(page, "This trace is not stored");
  await tab(page, "Live");
  await heading(page, "Waiting for traces");
  await own.store(order(Date.now() - 1000, () => 0.5));
  assert.deepEqual(await texts(page, "a.found .named > span"), ["POST /checkout"]);
  await own.stop();
  await tab(page, "Map");
  await heading(page, "The collector does not answer");
});

test("shards are shown from a real assigner, and its absence is explained", async (t) => {
  const page = await visit(t, "shards", { expected: /status of (404|502)/ });
  await heading(page, "This collector has no assigner");
  const assigner = await startAssigner();
  started.push(assigner);
  const own = await ownCollector({ args: ["--assigner", assigner.address] });
  await page.goto(own.url);
  await tab(page, "Shards");
  await heading(page, "No targets yet");

  const refreshUntil = async (selector) => {
    for (const end = Date.now() + 30_000; !(await page.locator(selector).count()); await settled(page)) {
      assert.ok(Date.now() < end, `no ${selector}`);
      await page.getByRole("button", { name: "Refresh" }).click();
    }
  };
  const first = await assigner.join();
  await refreshUntil(".key-space");
  const second = await assigner.join();
  await refreshUntil("h2:text-is('Moves')");
  const rows = (title) => `.card:has(h2:text-is('${title}')) tbody tr`;
  assert.deepEqual((await texts(page, `${rows("Servers")} .what > .what`)).sort(), [first, second].sort());
  assert.ok((await texts(page, rows("Moves")))[0].includes(`join${first}→${second}50%`));
  await page.locator(".key-space").hover();
  await page.getByText("% of the keys").waitFor();

  await page.goto(`${own.url}/#/shards?target=other`);
  await heading(page, "There is no such target");
  await assigner.stop();
  await page.getByRole("link", { name: "Show the other targets" }).click();
  assert.match((await texts(page, "[role=alert]"))[0], /Cannot get the assigner's report/);
});

test("a collector with a token asks for it", async (t) => {
  const own = await ownCollector({ token: "open-sesame" });
  await own.store(slowOrder);
  const page = await visit(t, slowTrace, { from: own, expected: /status of 401/ });
  for (const [title, token] of [["This collector needs its token", "wrong"], ["That token was refused", "open-sesame"]]) {
    await heading(page, title);
    await page.getByLabel("Token").fill(token);
    await press(page, "Enter");
  }
  assert.equal((await rowNames(page)).length, 6);
  await page.getByRole("button", { name: "Sign out" }).click();
  await heading(page, "This collector needs its token");
});

test("hostile text stays text in every view, and odd or long traces are drawn", async (t) => {
  const own = await ownCollector();
  const [odd, long] = [hostile(now - 5000), large(now - 7200e3, 10_000)];
  await own.store([...odd, ...long]);
  const page = await visit(t, `trace/${long[0].traceId}`, { from: own });
  await press(page, "End");
  assert.deepEqual(await texts(page, ".row[aria-selected=true] .named > span"), ["step 99"]);
  assert.ok((await rowNames(page)).length < 50);

  const shown = HOSTILE.replace("\u001b", "␛").replace("\u202e", "\ufffd");
  const trace = `trace/${odd[0].traceId}?span=${odd[0].spanId}`;
  for (const address of ["overview", "map", "search", "patterns", "users?service=odd", "live", trace]) {
    await page.goto(`${own.url}/#/${address}`);
    await page.locator(`main[data-view=${/\w+/.exec(address)}][aria-busy=false]`).waitFor();
    assert.ok((await page.textContent("main")).includes(shown), address);
    assert.equal(await page.locator("main img, main script").count(), 0, address);
    assert.equal(await page.$eval("main", (main) => main.scrollWidth - main.clientWidth), 0, address);
  }
  await press(page, "End");
  const last = await rowNames(page);
  assert.deepEqual(["level 3000", "orphan", "chicken", "egg"].filter((name) => !last.includes(name)), []);
});

// Starts the real collector on an empty store, and a headless Chromium. The store is SQLite, or with
// SPANWIRE_TEST_STORE=clickhouse a database of its own on a cluster of two shards.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

import { storeArguments } from "./store.js";
import { otlp } from "./traces.js";

export const SPANWIRE = process.env.SPANWIRE ?? fileURLToPath(new URL("../../target/debug/spanwire", import.meta.url));
const OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

export function startBrowser() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: OFFLINE });
}

export async function startCollector({ token, args = [] } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "spanwire-ui-"));
  const env = { SPANWIRE_LOG_DIR: join(folder, "logs"), ...(token && { SPANWIRE_TOKEN: token }) };
  const store = ["--data", join(folder, "data"), ...(await storeArguments())];
  const child = spawn(SPANWIRE, ["serve", "--listen", "127.0.0.1:0", ...store, ...args], { env });
  const exited = once(child, "exit");
  let [said, url] = ["", undefined];
  child.stderr.on("data", (text) => (said += text));
  for await (const line of createInterface(child.stdout)) {
    if ((url = /http:\/\/[\d.:]+/.exec(line)?.[0])) break;
  }
  if (!url) throw new Error(`${SPANWIRE} did not start: ${said}`);
  return {
    url,
    async store(spans) {
      const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
      for (let at = 0; at < spans.length; at += 10_000) {
        const reply = await fetch(`${url}/v1/traces`, { method: "POST", headers, body: otlp(spans.slice(at, at + 10_000)) });
        if (!reply.ok) throw new Error(`the collector refused spans: ${await reply.text()}`);
      }
    },
    async stop() {
      child.kill("SIGKILL");
      await exited;
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

/** A real assigner, whose target "profiles" gets a server of the cache demo at each `join`. */
export async function startAssigner() {
  const children = [];
  async function start(program, args) {
    const child = spawn(program, args, { env: { SPANWIRE_SAMPLE: "off" }, stdio: ["pipe", "pipe", "inherit"] });
    children.push({ child, exited: once(child, "exit") });
    for await (const line of createInterface(child.stdout)) return line.split(" ").at(-1);
    throw new Error(`${program} did not start`);
  }
  const address = await start(SPANWIRE, ["assigner", "--listen", "127.0.0.1:0"]);
  return {
    address,
    // No call is made, so the server never dials the address that it is given for a database.
    join: () => start(join(dirname(SPANWIRE), "demo"), ["cache", "--cache-server", "auto-sharded", "127.0.0.1:0", address, address]),
    stop: () => Promise.all(children.map(({ child, exited }) => (child.kill("SIGKILL"), exited))),
  };
}

/** A laptop's window, and all that its console complains of. */
export async function openPage(browser, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1366, height: 768 }, ...options });
  const complaints = [];
  page.setDefaultTimeout(30_000);
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && complaints.push(message.text()));
  page.on("pageerror", (error) => complaints.push(error.stack));
  return { page, complaints };
}

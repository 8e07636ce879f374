// The kind of store that the collectors under test get, as SPANWIRE_TEST_STORE names it.

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const STORE = process.env.SPANWIRE_TEST_STORE || "sqlite";
const CLUSTER = fileURLToPath(new URL("../test-servers/cluster.py", import.meta.url));

/** @type {Promise<string[]> | undefined} */
let shards;
let databases = 0;

/** @returns {Promise<string[]>} The arguments that give `spanwire serve` an empty store. */
export async function storeArguments() {
  if (STORE === "sqlite") return [];
  if (STORE !== "clickhouse") throw new Error(`SPANWIRE_TEST_STORE is sqlite or clickhouse, not ${STORE}`);
  const database = `ui_${databases++}`;
  return ["--clickhouse", (await (shards ??= startCluster())).map((url) => `${url}/${database}`).join(",")];
}

/** @returns {Promise<string[]>} The shards' URLs. They end with this process, which closes their script's input. */
async function startCluster() {
  const script = spawn("python3", [CLUSTER], { stdio: ["pipe", "pipe", "inherit"] });
  for await (const line of createInterface(script.stdout)) {
    for (const handle of [script, script.stdin, script.stdout]) handle.unref();
    return line.split(",");
  }
  throw new Error(`${CLUSTER} did not start`);
}

// The quick starts, run from the packed package as a reader would.

import assert from "node:assert/strict";
import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { PROJECT, SDK, folderWith, run, start, until } from "./support.mjs";

const home = folderWith({ "package.json": { private: true } });
const offline = [
  "--offline",
  "--ignore-scripts",
  "--no-audit",
  "--no-fund",
  "--no-update-notifier",
  `--cache=${home}/cache`,
];
const [{ filename }] = JSON.parse(await run(home, "npm", "pack", SDK, "--json", ...offline));
// What a registry would supply is linked from the SDK's own installation.
const { dependencies } = JSON.parse(readFileSync(join(SDK, "package.json")));
const others = [...Object.keys(dependencies), "zod", "@types/node"].map((name) => join(SDK, "node_modules", name));
await run(home, "npm", "install", `./${filename}`, ...others, ...offline);

function project(files) {
  const folder = folderWith(files);
  symlinkSync(join(home, "node_modules"), join(folder, "node_modules"));
  return folder;
}

/** Gives each fenced block of a page, as the words that open it and its text. */
function blocks(page) {
  return [...readFileSync(page, "utf8").matchAll(/^```(.*)\n([^]*?)^```$/gm)].map((found) => found.slice(1));
}

const quickStart = blocks(join(SDK, "README.md")).slice(1, 4);
const hello = blocks(join(PROJECT, "README.md")).find(([opening]) => opening === "js file=hello.mjs");
const tutorial = blocks(join(PROJECT, "docs/tutorials/typescript.md"));
const lines = (text) => text.split("\n").filter(Boolean);

async function follow(page) {
  const folder = project();
  let printed;
  for (const [opening, text] of page) {
    if (opening.includes("file=")) writeFileSync(join(folder, opening.split("file=")[1]), text);
    else if (opening.startsWith("sh")) printed = await run(folder, "sh", "-ec", text);
    // Parallel nodes print in any order.
    else assert.deepEqual(lines(printed).sort(), lines(text).sort());
  }
}

describe("the packed package", { concurrency: 2 }, () => {
  it("runs the README's quick start", () => follow(quickStart));
  it("runs the tutorial", () => follow(tutorial));
  it("runs the example of the project's README", () =>
    follow([hello, ["sh", "node hello.mjs"], ["text", "Hello, world!"]]));

  it("has types that fit the pages, and that refuse mistakes", async () => {
    const sources = [hello, ...quickStart, ...tutorial].filter(([opening]) => opening.startsWith("js file="));
    const files = Object.fromEntries(sources.map(([opening, text]) => [opening.slice(8).replace("mjs", "mts"), text]));
    files["typing.mts"] = readFileSync(join(SDK, "test/typing.mts"), "utf8");
    const options = ["--strict", "--noEmit", "--module", "nodenext", "--target", "es2022", "--types", "node"];
    await run(project(files), join(PROJECT, "node_modules/.bin/tsc"), ...options, ...Object.keys(files));
  });

  for (let seed = 1; seed <= Number(process.env.DORMOUSE_FUZZ_SEEDS ?? 3); seed++) {
    it(`repeats no finished function of the quick start after SIGKILL, with the seed ${seed}`, (t) => survive(t, seed));
  }
});

async function survive(t, seed) {
  let state = seed * 7919;
  const random = (below) => (state = (state * 48271) % 2147483647) % below;
  const cwd = project({ "agent.mjs": quickStart[0][1] });
  const report = lines(quickStart[2][1]).at(-1);
  // A node that has started proves that those before it had finished.
  const earlier = { plan: [], web: ["plan"], library: ["plan"], write: ["plan", "web", "library"] };
  earlier[report] = Object.keys(earlier);
  const finished = new Set();

  for (let kills = 3; kills >= 0; kills--) {
    const program = start(t, "node", ["agent.mjs"], { cwd, env: { ...process.env, TMPDIR: cwd } });
    if (kills > 0) {
      const awaited = random(3);
      await until(() => lines(program.printed).length >= awaited || program.exitCode !== null);
      await sleep(random(awaited === 0 ? 600 : 300));
      await program.stop();
    } else {
      assert.equal(await program.ended, 0, program.logged);
      assert.equal(lines(program.printed).at(-1), report);
    }
    const printed = lines(program.printed);
    assert.deepEqual(
      printed.filter((node) => finished.has(node)),
      [],
    );
    assert.equal(new Set(printed).size, printed.length);
    for (const node of printed.flatMap((line) => earlier[line])) finished.add(node);
    // Only the store knows of a node that has finished while its sibling has not.
    const history = start(t, "dormouse", ["history", "r1", "--calls", "--json"], { cwd });
    if ((await history.ended) !== 0) continue;
    for (const { name, status } of JSON.parse(history.printed)) if (status === "done") finished.add(name.split(".")[1]);
  }
  assert.equal(finished.size, 4);
}

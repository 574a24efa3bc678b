// Drives `dormouse mcp` with the official SDK's client. The arguments are passed on to it.

import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

async function connect() {
  const client = new Client({ name: "tests", version: "1" });
  await client.connect(new StdioClientTransport({ command: "dormouse", args: ["mcp", ...process.argv.slice(2)] }));
  return client;
}

let client = await connect();

/**
 * @param {string} name
 * @param {Record<string, unknown>} input
 * @returns {Promise<any>}
 */
async function call(name, input, isError = false) {
  const result = await client.callTool({ name, arguments: input });
  assert.equal(Boolean(result.isError), isError, JSON.stringify(result));
  return result.structuredContent;
}

const { tools } = await client.listTools();
const schemas = Object.fromEntries(tools.map(({ name, inputSchema }) => [name, inputSchema]));
const names = ["count", "dormouse_list", "dormouse_send", "dormouse_show", "release-notes", "writer"];
assert.deepEqual(Object.keys(schemas).sort(), names);
assert.deepEqual(schemas["release-notes"].required, ["topic"]);
assert.deepEqual(schemas.count.properties, { input: { type: "array" } });

assert.equal((await call("count", { input: [7, 8] })).output, 2);
assert.equal((await call("release-notes", { topic: 7 }, true)).error.code, "invalid-input");
assert.equal((await call("dormouse_show", { id: "nobody" }, true)).error.code, "not-found");
await assert.rejects(client.callTool({ name: "nothing" }), /nothing/);

const { id, status, state } = await call("release-notes", { topic: "forks" });
assert.deepEqual([status, state], ["waiting", ["review"]]);

// The run outlives the server that started it.
await client.close();
client = await connect();
assert.equal((await call("dormouse_list", { status: "waiting" })).items[0].id, id);
assert.match((await call("dormouse_list", { agent: "count" }, true)).error.message, /unknown field `agent`/);
assert.equal((await call("dormouse_show", { id })).accepts[0].type, "APPROVE");
assert.equal((await call("dormouse_send", { id, event: { type: "APPROVE" } }, true)).error.code, "invalid-event");
const [approval] = (await call("dormouse_send", { id, event: { type: "APPROVE", channel: "blog" } })).accepts;
assert.equal(approval.tool, "publish");
const ended = await call("dormouse_send", { id: approval.run, event: { type: "APPROVE" } });
assert.deepEqual([ended.id, ended.output], [id, { channel: "blog", text: "New in this release: forks." }]);
await client.close();

import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, it } from "node:test";
import { App, DefinitionError, END, InvalidInput, Permanent, goto } from "dormouse";
import { z } from "zod";
import { collect, folderWith, listen, run, started, until } from "./support.mjs";

const texts = z.array(z.string()).default([]);
const outputOf = async (dormouse, agent, input) => (await dormouse.run(agent, { input })).output();

/** Runs a command on the app's manifest, and gives its JSON. */
async function check(app, command, ...options) {
  const folder = folderWith();
  await app.export(join(folder, "app.json"));
  return JSON.parse(await run(folder, "dormouse", command, "app.json", "--json", ...options));
}

describe("graphs", { concurrency: 3 }, () => {
  it("loop, branch, fan out and join, through reducers", async (t) => {
    const app = new App("test");
    const graph = app.graph("g", {
      state: z.object({
        topics: texts,
        found: texts,
        rounds: z.int().default(0),
        seen: z.record(z.string(), z.int()).default({}),
      }),
      reducers: { found: "append", rounds: "sum", seen: "merge" },
      input: ["topics"],
      output: ["found", "rounds", "seen"],
    });
    graph.node("plan", { routes: { again: "plan", go: ["search", "count"] } }, (state) =>
      goto(state.rounds < 2 ? "again" : "go", { rounds: 1 }),
    );
    graph.forEach(
      "search",
      { items: "topics", into: "found", concurrency: 2, then: "rest" },
      (topic, state) => topic + state.rounds,
    );
    graph.node("rest", { then: "sum" }, () => {});
    graph.node("count", { then: "sum" }, (state) => ({ seen: { topics: state.topics.length } }));
    graph.node("sum", { join: true }, async (state) => ({ seen: { found: state.found.length }, found: ["end"] }));
    const dormouse = await started(t, app);
    assert.deepEqual(await outputOf(dormouse, graph, { topics: ["a", "b", "c"] }), {
      found: ["a3", "b3", "c3", "end"],
      rounds: 3,
      seen: { topics: 3, found: 3 },
    });
    assert.deepEqual((await outputOf(dormouse, graph)).found, ["end"]);
    await assert.rejects(outputOf(dormouse, graph, { rounds: 9 }), InvalidInput);
    assert.deepEqual(await check(app, "lint"), []);
  });

  it("keep every value as it is, under any field's name", async (t) => {
    const odd = `it's "{{ 1 + 1 }}" \\ }} {% x %}\n é 😀`;
    const names = ["length", "items", "in", "true", "a.b", "a b", "it's", "}}", "注文", "type"];
    const Tree = z.object({
      get children() {
        return z.array(Tree);
      },
    });
    const state = z.object({
      ...Object.fromEntries(names.map((name) => [name, z.string().nullable().default(odd)])),
      nested: z.object({ list: z.array(z.number()) }).default({ list: [0.5, -1] }),
      tree: Tree.optional(),
      unset: z.string().optional(),
      get self() {
        return state.optional();
      },
    });
    const app = new App("test");
    let update;
    app.graph("g", { state }).node("n", {}, () => update);
    app
      .graph("one", { state: z.object({ a: z.string().optional() }).meta({ id: "Named" }), output: "a" })
      .node("n", {}, () => {});
    const dormouse = await started(t, app);
    const all = (value) => ({ ...Object.fromEntries(names.map((name) => [name, value])), nested: { list: [0.5, -1] } });
    assert.deepEqual(await outputOf(dormouse, "g", {}), all(odd));
    for (const value of [null, "", "{{ run.id }}"]) {
      update = undefined;
      assert.deepEqual(await outputOf(dormouse, "g", all(value)), all(value));
      update = { ...all(value), unset: undefined, tree: { children: [{ children: [] }] }, self: all("inner") };
      assert.deepEqual(await outputOf(dormouse, "g", {}), JSON.parse(JSON.stringify(update)));
    }
    assert.equal(await outputOf(dormouse, "one", {}), null);
  });

  it("wait for a person, and for a time", async (t) => {
    const app = new App("test");
    const graph = app.graph("g", {
      state: z.object({ feedback: texts, by: z.string().optional() }),
      reducers: { feedback: "append" },
    });
    graph.wait("review", {
      on: { APPROVE: "pause", REVISE: "review" },
      fields: { REVISE: ["feedback"], APPROVE: ["by"] },
      description: "Is it good?",
    });
    graph.wait("pause", { after: { "10ms": END } });
    const dormouse = await started(t, app);
    const review = await dormouse.run(graph);
    const [approve] = (await review.wait()).accepts;
    assert.deepEqual(
      (await collect(dormouse.inbox())).map((item) => item.run),
      [review.id],
    );
    await assert.rejects(review.send({ type: "REVISE", feedback: 7 }), InvalidInput);
    await assert.rejects(review.send({ type: "REVISE", feedback: ["a"], by: "me" }), InvalidInput);
    await review.send({ type: "REVISE", feedback: ["shorter"] });
    await assert.rejects(review.answer(approve, { by: "me" }), { name: "Conflict" });
    await review.answer((await review.wait()).accepts[0], { by: "me" });
    assert.deepEqual(await review.output(), { feedback: ["shorter"], by: "me" });
    assert.deepEqual(await check(app, "lint"), []);
    const { findings, unreached } = await check(app, "explore", "--max-states", "200");
    assert.deepEqual([findings, unreached], [[], []]);
  });

  it("run children and YAML agents, which call the app's tools", async (t) => {
    const app = new App("test", { entry: "g" });
    const input = z.object({ text: z.string().trim(), customer: z.string() });
    const bind = { customer: "{{ run.labels.customer }}" };
    app.tool("shout", { input, bind }, ({ text, customer }) => `${text.toUpperCase()} for ${customer}`);
    const yaml = `
      initial: a
      states:
        a: {invoke: {src: shout, input: {text: "{{ input }}"}, onDone: b}}
        b: {type: final, output: "{{ event.output }}"}`;
    app.include("loud", join(folderWith({ "loud.yaml": yaml }), "loud.yaml"));
    const joiner = app.graph("joiner", {
      state: z.object({ words: texts, line: z.string().default("") }),
      output: "line",
    });
    joiner.node("join", {}, (state, call) => ({ line: `${state.words.join()} in ${call.rootId}` }));
    const state = z.object({ who: z.string(), words: texts, line: z.string().default("") });
    const graph = app.graph("g", { state, output: "line", labels: { customer: "{{ input.who }}" } });
    graph.invoke("each", "loud", { forEach: "words", into: "words", then: "all" });
    graph.invoke("all", joiner, { into: "line" });
    const parent = await (await started(t, app)).run(graph, { id: "r", input: { who: "c-9", words: [" a ", "b"] } });
    assert.equal(await parent.output(), "A for c-9,B for c-9 in r");
    assert.deepEqual(await check(app, "lint"), []);
  });

  it("ask a model, with the state in its prompt and the field's schema for its answer", async (t) => {
    const requests = [];
    const url = await listen(t, async (request, response) => {
      const body = JSON.parse(Buffer.concat(await collect(request)));
      requests.push(body);
      const content = body.response_format ? '{"result": ["naps", "nuts"]}' : `<${body.messages.at(-1).content}>`;
      response.setHeader("content-type", "application/json");
      response.end(JSON.stringify({ choices: [{ message: { role: "assistant", content }, finish_reason: "stop" }] }));
    });
    const app = new App("test", { models: { main: { provider: "openai", model: "m", baseUrl: `${url}/v1` } } });
    const graph = app.graph("g", {
      state: z.object({ topic: z.string(), parts: texts, notes: texts }),
      output: "notes",
    });
    graph.model("plan", { model: "main", prompt: "Split {{ context.topic }}", into: "parts", then: "study" });
    graph.model("study", {
      model: "main",
      prompt: "{{ context.topic }}: {{ item }}",
      forEach: "parts",
      into: "notes",
    });
    assert.deepEqual(await outputOf(await started(t, app), graph, { topic: "mice" }), ["<mice: naps>", "<mice: nuts>"]);
    assert.equal(requests[0].messages.at(-1).content, "Split mice");
    assert.deepEqual(await check(app, "lint"), []);

    const replies = { plan: [{ output: ["one"] }], study: [{ output: "scripted {{ input.prompt }}" }] };
    assert.deepEqual(await outputOf(await started(t, app, { script: { replies } }), graph, { topic: "" }), [
      "scripted : one",
    ]);
    assert.equal(requests.length, 3);
  });

  it("keep a conversation, with the calls that the model made", async (t) => {
    const app = new App("test");
    const double = app.tool("double", { input: z.object({ n: z.number() }) }, ({ n }) => n * 2);
    const state = z.object({ said: z.string(), messages: z.array(z.looseObject({ role: z.string() })).default([]) });
    const graph = app.graph("g", { state, reducers: { messages: "append" }, output: "messages" });
    const asked = { model: "openai/m", prompt: "{{ context.said }}", messages: "messages", tools: [double] };
    graph.model("answer", { ...asked, then: "listen" });
    graph.wait("listen", { on: { SAY: "answer", BYE: END }, fields: { SAY: ["said"] } });
    const answer = [{ toolCalls: [{ name: "double", input: { n: 21 } }] }, { output: "Done." }];
    const dormouse = await started(t, app, { script: { replies: { answer } } });
    const chat = await dormouse.run(graph, { input: { said: "Hello" } });
    for (const event of [{ type: "SAY", said: "Again" }, { type: "BYE" }]) {
      await chat.wait();
      await chat.send(event);
    }
    const messages = await chat.output();
    assert.deepEqual(
      messages.filter(({ role }) => role === "user").map(({ content }) => content),
      ["Hello", "Again"],
    );
    assert.equal(messages[2].content[0].output.value, 42);
  });

  it("start on a schedule, and keep to a tool's rate", async (t) => {
    const app = new App("test", { schedules: { often: { every: "1s", agent: "g", overlap: "allow" } } });
    let calls = 0;
    const graph = app.graph("g", { state: z.object({}), concurrency: 5 });
    graph.node("n", { rate: { requests: "1/1h" }, concurrency: { limit: 1, key: "{{ run.id }}" } }, () => void calls++);
    const dormouse = await started(t, app);
    await until(() => calls === 1);
    const second = await dormouse.run(graph);
    await until(async () => (await second.view()).waitsFor?.some(({ reason }) => reason.includes("rate")));
    assert.equal(calls, 1);
  });

  it("route around a failure, retry it later, or undo what they did", async (t) => {
    const undone = [];
    let isMended = false;
    const pay = () => {
      if (!isMended) throw new Permanent("declined", { code: "declined" });
    };
    const app = new App("test");
    const state = z.object({ cities: texts, rooms: texts, flight: z.string().optional(), why: z.string().optional() });
    const trip = app.graph("trip", { state });
    trip.node("fly", { then: "book", undo: (was, update) => undone.push([was.flight, update.flight]) }, () => ({
      flight: "F1",
    }));
    const booking = { items: "cities", into: "rooms", concurrency: 1, then: "pay", undo: (room) => undone.push(room) };
    trip.forEach("book", booking, (city) => `room in ${city}`);
    trip.node("pay", { retry: 3 }, pay);
    app.graph("around", { state, output: "why" }).node("pay", { onError: END, errorInto: "why" }, pay);
    app.graph("plain", { state }).node("pay", {}, pay);
    const dormouse = await started(t, app);
    await assert.rejects(outputOf(dormouse, trip, { cities: ["a", "b"] }), { code: "declined" });
    assert.deepEqual(undone, ["room in b", "room in a", [undefined, "F1"]]);
    assert.match(await outputOf(dormouse, "around"), /declined/);

    const plain = await dormouse.run("plain");
    await assert.rejects(plain.output(), { name: "RunFailed" });
    isMended = true;
    await plain.retry();
    await plain.output();
    assert.equal((await collect(plain.stream())).at(-1).event.type, "run.completed");
  });

  it("fail clearly when a function returns what it may not", async (t) => {
    const app = new App("test");
    let result;
    const state = z.object({
      n: z.number().default(0),
      even: z
        .int()
        .refine((n) => n % 2 === 0, "odd")
        .default(0),
    });
    app.graph("g", { state }).node("n", { routes: [END], writes: ["n"] }, () => result);
    const dormouse = await started(t, app);
    for (const [returned, code, message] of [
      [goto(END, { m: 1 }), "invalid-output", /'m'/],
      [goto(END, { even: 2 }), "invalid-output", /'even'/],
      [goto(END, { n: "1" }), "invalid-output", /update\/n/],
      [goto(END, { n: NaN }), "invalid-output", /`n` is NaN/],
      [goto(END, "text"), "invalid-output", /update/],
      [goto("elsewhere"), "no-route", /has no route `elsewhere`/],
      [{ n: 1 }, "no-route", /returned no `goto`/],
    ]) {
      result = returned;
      await assert.rejects(outputOf(dormouse, "g"), { code, message });
    }
    await assert.rejects(outputOf(dormouse, "g", { even: 1 }), { code: "invalid-context", message: /at \/even: odd/ });
  });

  it("refuse an update that would be doubled or lost", async (t) => {
    const app = new App("test");
    let body;
    const state = z.object({ total: z.number(), notes: texts, coupon: z.string().optional() });
    app.graph("sums", { state, reducers: { total: "sum" } }).node("n", {}, (state) => body(state));
    app.graph("plain", { state }).node("n", {}, (state) => body(state));
    const dormouse = await started(t, app);
    const input = { total: 5, notes: [], coupon: "USED" };
    const outcome = (agent, fn) => ((body = fn), outputOf(dormouse, agent, input));
    await assert.rejects(
      outcome("sums", (state) => ({ ...state, notes: ["a"] })),
      /would add `total` to itself/,
    );
    await assert.rejects(
      outcome("plain", () => ({ coupon: undefined })),
      /`undefined` for `coupon`/,
    );
    await assert.rejects(
      outcome("plain", (state) => void state.notes.push("a")),
      /in place/,
    );
    assert.deepEqual(await outcome("sums", () => input), { ...input, total: 10 });
    assert.deepEqual(await outcome("sums", () => ({ total: undefined })), input);
    assert.deepEqual(await outcome("plain", (state) => ({ ...state, total: 1 })), { ...input, total: 1 });
  });

  it("refuse a whole list where only its new items belong", async (t) => {
    const app = new App("test");
    let body;
    const state = z.object({ notes: texts, turns: z.array(z.object({ n: z.number() })) });
    const reducers = { notes: "append", turns: "append" };
    app.graph("g", { state, reducers }).node("n", {}, (state) => body(state));
    const dormouse = await started(t, app);
    const outcome = (fn) => ((body = fn), outputOf(dormouse, "g", { notes: ["a"], turns: [{ n: 1 }] }));
    const spread = ({ turns }) => ({ turns: [...turns, { n: 2 }] });
    const pushed = ({ notes }) => (notes.push("b"), { notes });
    await assert.rejects(outcome(spread), /returned all of `turns`/);
    await assert.rejects(outcome(pushed), /returned all of `notes`/);
    const again = await outcome(() => ({ notes: ["a"], turns: [{ n: 1 }] }));
    assert.deepEqual(again, { notes: ["a", "a"], turns: [{ n: 1 }, { n: 1 }] });
  });

  it("are refused before any run if they are put together wrongly", async (t) => {
    const state = z.object({ a: z.string(), list: texts });
    const nothing = () => {};
    const graph = (app, options) => app.graph("g", { state, ...options });
    for (const [define, message] of [
      [(app) => graph(app), /has no nodes/],
      [(app) => graph(app).node("n", { then: "gone" }, nothing), /no node `gone`/],
      [(app) => graph(app).node("n", { atmostOnce: true }, nothing), /atMostOnce/],
      [(app) => graph(app).node("n", {}, nothing).node("m", {}, nothing), /nothing leads to `g.m`/],
      [(app) => graph(app).model("n", { model: "openai/m", messages: "list" }), /the reducer `append`/],
      [(app) => graph(app, { state: z.object({ at: z.number().default(Date.now) }) }), /a default that changes/],
      [(app) => app.tool("echo", { input: state }, nothing), /built in/],
      [(app) => app.tool(graph(app).name, { input: state }, nothing), /twice/],
      [(app) => graph(app).node("n", nothing), /needs a function/],
      [(app) => graph(app).node("n", {}, nothing).node("n", {}, nothing), /twice/],
      [(app) => graph(app).node(END, {}, nothing), /has a node `end`/],
      [(app) => graph(app).forEach("n", { items: "lits" }, nothing), /no field `lits`/],
      [(app) => graph(app).forEach("n", {}, nothing), /no field/],
      [(app) => graph(app, { input: [] }).node("n", {}, nothing), /give it a default/],
      [(app) => graph(app, { reducers: { lits: "append" } }).node("n", {}, nothing), /no field `lits`/],
      [(app) => graph(app, { state: z.string() }), /must be an object/],
      [(app) => graph(app, { state: z.object({ at: z.date() }) }), /cannot be stored as JSON/],
      [(app) => app.tool("t", { input: { type: "object" } }, nothing), /Standard JSON Schema/],
    ]) {
      const app = new App("test");
      const starting = async () => (define(app), started(t, app));
      await assert.rejects(
        starting,
        (error) => error instanceof DefinitionError && message.test(error.message),
        `${define}`,
      );
    }
  });
});

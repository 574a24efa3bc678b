// Questions are easy to find, to understand and to answer.

import assert from "node:assert/strict";
import { aimAt, scenario, until } from "./support.mjs";

scenario("an approval is found behind timers and idle chats", async ({ server, page, open, card }) => {
  await server.run("refund", "old", { order: "A-1", complaint: "It leaks" });
  await server.run("review", "new");
  await Promise.all(
    Array.from({ length: 110 }, (_, number) => server.run(number % 2 ? "chat" : "sleeper", `r${number}`)),
  );
  const listed = (/** @type {string[]} */ ...ids) =>
    until(async () => String(await page.locator("article header a").allInnerTexts()) === String(ids));
  await open("inbox");
  await listed("new", "old");
  await page.locator(".badge").getByText("2", { exact: true }).waitFor();
  assert.match(await card("old").innerText(), /Approve this call to pay\?.*140.*It leaks/s);
  await page.getByLabel("Order", { exact: true }).first().selectOption("Oldest first");
  await listed("old", "new");
  await page.getByLabel("Agent").selectOption("review");
  await listed("new");
  await open("inbox");
  await listed("new", "old");
  await page.getByLabel("Search").fill("PAY");
  await page.keyboard.press("Enter");
  await listed("old");
  await open("inbox?idle=true");
  await page.getByText("55 idle").waitFor();
});

scenario("a conversation reads as a chat, with its newest turn in view", async ({ server, page, open }) => {
  const turn = (/** @type {number} */ n) => ({ role: n % 2 ? "assistant" : "user", content: `Turn ${n} says "hi"` });
  await server.run("chat", "r", { messages: Array.from({ length: 30 }, (_, n) => turn(n)) });
  await open("inbox?idle=true");
  await page.getByLabel("Your message").fill("One more");
  await aimAt(page.getByRole("button", { name: "Message" }));
  await page.getByLabel("Your message").press("Control+Enter");
  const newest = page.locator(".turn", { hasText: "One more" });
  const isUncovered = await newest.evaluate((element) => {
    const { x, y, width, height } = element.getBoundingClientRect();
    return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
  });
  assert.ok(isUncovered);
  await page.getByText('Turn 29 says "hi"').first().waitFor();
  await page.locator("textarea:focus").waitFor();
});

scenario("forms have real controls, and an error finds its field", async ({ server, page, open, button }) => {
  const fails = async (/** @type {RegExp} */ message, /** @type {import("playwright-core").Locator} */ control) => {
    await button("Start").click();
    await page.getByRole("alert").getByText(message).waitFor();
    assert.ok(await control.evaluate((one) => one === document.activeElement && one.ariaInvalid === "true"));
  };
  await open("agents?name=refund");
  await page.getByRole("row", { name: "approved-only never" }).getByText("memo != '<b>'").waitFor();
  await open("agents?name=order");
  // The last agent's page has the same button.
  await page.locator('[data-key="agent-order"][aria-current="true"]').waitFor();
  await button("Start it").click();
  const postcode = page.getByRole("group", { name: "Address" }).getByLabel("Postcode");
  await fails(/^Colour is needed/, page.getByLabel("Colour"));
  await page.getByLabel("Colour").selectOption("green");
  await postcode.fill("N1");
  await fails(/^Postcode: "N1" does not match/, postcode);
  await postcode.fill("12345");
  for (const tag of ["gift", "wrong", "FRAGILE"]) {
    await button("Add to Tag").click();
    await page.keyboard.insertText(tag);
  }
  await button("Remove Tag 2").click();
  const third = page.getByRole("textbox", { name: "Tag 3" });
  await fails(/^Tag 3: "FRAGILE" does not match/, third);
  await third.fill("fragile");
  await button("Start").click();
  await page.locator("h1 .pill.done").waitFor();
  const [{ output }] = (await server.call("/runs")).items;
  assert.deepEqual(output, { colour: "green", tags: ["gift", "fragile"], address: { zip: "12345" } });
});

scenario("an edited call keeps the fields that were left alone", async ({ server, page, open, button }) => {
  await server.run("refund", "r", { order: "A-1" });
  await open("inbox");
  await page.getByText("Edit the input").click();
  await page.getByLabel("Amount").fill("71");
  await button("Approve").click();
  await page.getByText("Amount: 71 is not a multiple of 5").waitFor();
  await page.getByLabel("Amount").fill("70");
  await button("Approve").click();
  await page.getByText("You answered").waitFor();
  assert.deepEqual((await server.settled("r")).output, { order: "A-1", amount: 70, memo: "kept" });
});

scenario("two keys answer a card, and the focus stays", async ({ server, page, open, button, card }) => {
  for (const id of ["b", "a"]) await server.run("review", id);
  await open("inbox");
  for (const id of ["a", "b"]) {
    await aimAt(button("Approve", card(id)));
    await page.keyboard.press("j");
    await page.keyboard.press("Enter");
    await card(id).getByText("You answered: Approve").waitFor();
    assert.ok(await card(id).evaluate((element) => element === document.activeElement));
  }
});

const TOKEN = "ключ-鍵";
scenario(
  "a token in any script signs in, and can be signed out",
  async ({ page, open, button }) => {
    await open("runs");
    await page.getByLabel("Token").fill("wrong-€");
    await page.keyboard.press("Enter");
    await page.getByText("the bearer token is wrong").waitFor();
    await page.getByLabel("Token").fill(TOKEN);
    await page.keyboard.press("Enter");
    await page.getByText("No runs yet").waitFor();
    await button("Sign out").click();
    await page.reload();
    await page.getByText("This server needs a token").waitFor();
  },
  { env: { DORMOUSE_TOKEN: TOKEN } },
);

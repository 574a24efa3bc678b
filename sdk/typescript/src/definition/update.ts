// Running a node's function, and refusing the habits of JavaScript that would quietly give a wrong state.

import { Permanent } from "../worker/functions.js";
import { Goto } from "./goto.js";
import type { State } from "./state.js";

/** Is set on a state, so that a spread copies it into the update. */
const WHOLE_STATE = Symbol("the whole state");

/** Gives the route that the function chose, if it did, and its update. */
export async function runNode(
  name: string,
  state: State,
  context: unknown,
  run: (given: unknown) => unknown,
): Promise<{ route: string | undefined; update: unknown }> {
  const given = (await state.parse(context)) as Record<string, unknown>;
  const adding = state.names.filter((field) => ["append", "sum"].includes(state.reducer(field)));
  const marked = adding.length > 0 ? { ...given, [WHOLE_STATE]: true } : { ...given };
  const before = JSON.stringify(marked);
  const lists = adding.filter((field) => Array.isArray(given[field]));
  const held = new Map(lists.map((field) => [field, [...(given[field] as unknown[])]]));
  const returned = await run(marked);
  const { route, update } =
    returned instanceof Goto ? (returned as Goto<string, unknown>) : { route: undefined, update: returned };

  const refuse = (why: string): Permanent => new Permanent(`\`${name}\` ${why}`, { code: "invalid-output" });
  if (update === undefined || update === null) {
    if (JSON.stringify(marked) !== before) throw refuse("changed its state in place: return the changed fields");
    return { route, update: {} };
  }
  // The server refuses any other kind of value.
  if (typeof update !== "object") return { route, update };
  const doubled = WHOLE_STATE in update ? adding.find((field) => field in update) : undefined;
  if (doubled !== undefined) {
    throw refuse(`returned the whole state, which would add \`${doubled}\` to itself: return only what is new`);
  }
  for (const [field, value] of Object.entries(update)) {
    if (isWholeList(value, held.get(field) ?? [], given[field])) {
      throw refuse(`returned all of \`${field}\`, which would add it to itself: return only the new items`);
    }
    if (value === undefined && given[field] !== undefined && state.reducer(field) === "last") {
      throw refuse(
        `returned \`undefined\` for \`${field}\`: leave it out to keep its value, or make it nullable and return null`,
      );
    }
  }
  return { route, update };
}

/** Equal numbers or texts may well be new items, so only the same list, or the same objects, tell of the mistake. */
function isWholeList(value: unknown, held: unknown[], given: unknown): boolean {
  if (held.length === 0 || !Array.isArray(value)) return false;
  const hasIdentity = value === given || held.some((item) => typeof item === "object" && item !== null);
  return hasIdentity && held.every((item, position) => item === value[position]);
}

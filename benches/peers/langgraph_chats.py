"""The chats of benches/workloads/chats.rs on LangGraph. Prints one JSON line; see docs/performance.md.

Messages are plain dicts and the model is read with aiohttp, so that the time is LangGraph's and not a model client's.
"""

import argparse
import asyncio
import json
import operator
import os
import resource
import sys
import time
from pathlib import Path
from typing import Annotated, Any, TypedDict

for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"):
    os.environ[name] = "false"

import aiohttp
import aiosqlite
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import StreamWriter

Json = dict[str, Any]
MODEL_SECONDS = 4
BEFORE_THE_CALL = "One moment, please, while I look for your parcel."
SYSTEM = {"role": "system", "content": "You help a shop's customers."}
TOOL = {
    "name": "find_parcel",
    "description": "Gives the number of an order's parcel.",
    "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]},
}


class Chat(TypedDict):
    messages: Annotated[list[Json], operator.add]


def build(session: aiohttp.ClientSession, url: str) -> Any:
    async def model(state: Chat, writer: StreamWriter) -> Chat:
        tools = [{"type": "function", "function": TOOL}]
        request = {"model": "mock", "stream": True, "messages": [SYSTEM, *state["messages"]], "tools": tools}
        reply: Json = {"role": "assistant", "content": ""}
        async with session.post(f"{url}/chat/completions", json=request, raise_for_status=True) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    delta = json.loads(line[6:])["choices"][0]["delta"]
                    if "content" in delta:
                        reply["content"] += delta["content"]
                        writer(delta["content"])
                    if "tool_calls" in delta:
                        reply["tool_calls"] = delta["tool_calls"]
        return {"messages": [reply]}

    async def tool(state: Chat) -> Chat:
        [call] = state["messages"][-1]["tool_calls"]
        parcel = json.loads(call["function"]["arguments"])["order"] + 1
        return {"messages": [{"role": "tool", "tool_call_id": call["id"], "content": str(parcel)}]}

    async def after_model(state: Chat) -> str:
        return "tool" if "tool_calls" in state["messages"][-1] else END

    graph = StateGraph(Chat).add_node(model).add_node(tool).add_edge(START, "model").add_edge("tool", "model")
    return graph.add_conditional_edges("model", after_model, ["tool", END])


async def chat(app: Any, order: int) -> tuple[str, str, float]:
    """Gives the deltas joined, the answer, and when that was stored."""
    question = {"messages": [{"role": "user", "content": f"Where is my order {order}?"}]}
    thread, streamed, answer = {"configurable": {"thread_id": str(order)}}, "", ""
    async for mode, item in app.astream(question, thread, stream_mode=["custom", "values"], durability="sync"):
        if mode == "custom":
            streamed += item
        else:
            answer = item["messages"][-1]["content"]
    return streamed, answer, time.perf_counter()


async def measure(app: Any, chats: int, limit: int) -> Json:
    """All chats are timed from one start. One that fails or passes the limit counts as infinitely late."""
    started = time.perf_counter()
    tasks = [asyncio.create_task(chat(app, order)) for order in range(chats)]
    await asyncio.wait(tasks, timeout=limit)
    delays, errors, timed_out, missed_deltas = [], [], 0, 0
    for order, task in enumerate(tasks):
        if not task.done():
            timed_out += 1
        elif error := task.exception():
            errors.append(repr(error))
        else:
            streamed, answer, ended = task.result()
            if answer != f"Parcel {order + 1} has left the depot and will arrive tomorrow.":
                raise AssertionError(f"chat {order} was answered {answer!r}")
            missed_deltas += streamed != BEFORE_THE_CALL + answer
            delays.append(1000 * (ended - started - MODEL_SECONDS))
    delays.sort()

    def percentile(percent: int) -> float | None:
        index = chats * percent // 100
        return delays[index] if index < len(delays) else None

    return {
        "p50_ms": percentile(50),
        "p99_ms": percentile(99),
        "peak_rss_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "failed": len(errors),
        "first_error": errors[0] if errors else None,
        "timed_out": timed_out,
        "limit_seconds": limit,
        "missed_deltas": missed_deltas,
    }


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="the address that `workloads model` has printed")
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--size", type=int, default=1000)
    parser.add_argument("--chat-limit", type=int, default=600, help="the seconds after which a chat has timed out")
    options = parser.parse_args()
    # By default aiohttp opens 100 connections, and gives a request five minutes.
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())
    async with session, aiosqlite.connect(options.dir / "langgraph.sqlite") as connection:
        store = AsyncSqliteSaver(connection)
        await store.setup()
        assert list(await connection.execute_fetchall("PRAGMA synchronous")) == [(2,)]  # FULL
        app = build(session, options.model).compile(checkpointer=store)
        figures = await measure(app, options.size, options.chat_limit)
        print(json.dumps({"peer": "langgraph-sqlite", "workload": "chats", "size": options.size, **figures}))
        sys.stdout.flush()
        os._exit(0)  # chats that timed out would first write all their checkpoints


if __name__ == "__main__":
    asyncio.run(main())

"""Temporal benchmark driver, on its development server. Prints one JSON line; see docs/performance.md."""

import argparse
import asyncio
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client, WorkflowHandle
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "bench"
# The server has one database connection. When too much waits for it, it drops tasks until their time limits pass.
AT_ONCE = 32
STARTS = asyncio.Semaphore(AT_ONCE)
UNLIMITED = 1_000_000
SETTINGS = {
    "frontend.enableServerVersionCheck": False,
    # The worker that asks for an activity, or starts a workflow, is handed it at once.
    "system.enableActivityEagerExecution": True,
    "system.enableEagerWorkflowStart": True,
    # The development server turns this cache off.
    "system.forceSearchAttributesCacheRefreshOnRead": False,
    # By default its one shard looks for new tasks only 20 times a second, and every step waits for that.
    "history.transferProcessorMaxPollRPS": UNLIMITED,
    "frontend.rps": UNLIMITED,
    "frontend.namespaceRPS": UNLIMITED,
    "frontend.namespaceCount": UNLIMITED,
    "history.rps": UNLIMITED,
    "matching.rps": UNLIMITED,
}


def check(got: object, want: object) -> None:
    if got != want:
        sys.exit(f"wrong result: got {got!r:.200}, want {want!r:.200}")


@activity.defn
async def increment(counter: int) -> int:
    return counter + 1


async def step(counter: int) -> int:
    """Not a local activity, whose result is stored only after the steps that follow it have run."""
    return await workflow.execute_activity(increment, counter, start_to_close_timeout=timedelta(seconds=10))


@workflow.defn
class Count:
    @workflow.run
    async def run(self, counter: int, steps: int) -> int:
        for _ in range(steps):
            counter = await step(counter)
        return counter


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, children: int) -> list[int]:
        return await asyncio.gather(*(workflow.execute_child_workflow(Count.run, args=[i, 1]) for i in range(children)))


@workflow.defn
class Waiter:
    value: int | None = None

    @workflow.signal
    def wake(self, value: int) -> None:
        self.value = value

    @workflow.query
    def is_waiting(self) -> bool:
        return self.value is None

    @workflow.run
    async def run(self) -> int:
        await workflow.wait_condition(lambda: self.value is not None)
        assert self.value is not None
        return await step(self.value)


async def start(client: Client, run: Any, *args: int) -> WorkflowHandle[Any, Any]:
    async with STARTS:
        name = uuid.uuid4().hex
        return await client.start_workflow(run, args=args, id=name, task_queue=QUEUE, request_eager_start=True)


async def finish(client: Client, run: Any, *args: int) -> Any:
    return await (await start(client, run, *args)).result()


async def counting(client: Client, runs: int, steps: int) -> dict[str, float]:
    started = time.perf_counter()
    check(await asyncio.gather(*(finish(client, Count.run, 0, steps) for _ in range(runs))), [steps] * runs)
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "steps_per_s": runs * steps / seconds}


async def chain(client: Client, size: int) -> dict[str, float]:
    return await counting(client, 1, size)


async def swarm(client: Client, size: int) -> dict[str, float]:
    return await counting(client, size, 10)


async def fanout(client: Client, size: int) -> dict[str, float]:
    started = time.perf_counter()
    check(await finish(client, Parent.run, size), list(range(1, size + 1)))
    return {"seconds": time.perf_counter() - started}


async def park(client: Client, size: int) -> dict[str, float]:
    handles = [await start(client, Waiter.run) for _ in range(size)]
    check(await handles[-1].query(Waiter.is_waiting), True)
    waits = []
    for handle in handles[:: max(1, size // 100)]:
        started = time.perf_counter()
        await handle.signal(Waiter.wake, 41)
        check(await handle.result(), 42)
        waits.append(time.perf_counter() - started)
    return {"wake_ms": 1000 * statistics.median(waits)}


WORKLOADS = {workload.__name__: workload for workload in (chain, swarm, fanout, park)}


@contextlib.contextmanager
def server(folder: Path) -> Iterator[str]:
    """On loopback, with no user interface, no version check, and every commit synced."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    command += ["--db-filename", str(folder / "temporal.sqlite"), "--log-level", "error"]
    command += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"]
    for key, value in SETTINGS.items():
        command += ["--dynamic-config-value", f"{key}={json.dumps(value)}"]
    environment = {**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        try:
            # It prints its first line once it serves.
            if not (process.stdout and process.stdout.readline()):
                sys.exit("Temporal's server did not start")
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


async def measure(address: str, workload: str, size: int) -> dict[str, float]:
    client = await Client.connect(address)
    async with Worker(
        client,
        task_queue=QUEUE,
        workflows=[Count, Parent, Waiter],
        activities=[increment],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_cached_workflows=2 * size + 10,
        max_concurrent_workflow_tasks=AT_ONCE,
        max_concurrent_activities=AT_ONCE,
        # So that a workflow which waits its turn is not replayed.
        sticky_queue_schedule_to_start_timeout=timedelta(minutes=2),
        # Turns off the two-second limit on a workflow task, which a parent of many children can pass.
        debug_mode=True,
    ):
        check(await finish(client, Count.run, 0, 1), 1)  # warm-up
        return await WORKLOADS[workload](client, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--size", type=int, default=1000)
    options = parser.parse_args()
    with server(options.dir) as address:
        figures = asyncio.run(measure(address, options.workload, options.size))
    head = {"peer": "temporal", "version": version("temporalio"), "workload": options.workload, "size": options.size}
    print(json.dumps({**head, **figures}))


if __name__ == "__main__":
    main()

"""The client, for asyncio."""

import asyncio
import contextlib
import json
import logging
import os
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, Generic, Self, TypeVar, overload
from urllib.parse import quote

from ._codec import Json, plain, to_bytes
from ._errors import Busy, InvalidInput, RunCancelled, RunFailed, Unavailable, refusal
from ._graph import Graph
from ._http import Backoff, Pool, Query, Transport
from ._views import Accept, Event, Priority, RunSummary, RunView, Status, Step

T = TypeVar("T")
Output_co = TypeVar("Output_co", covariant=True)

log = logging.getLogger("dormouse")

_MINIMAL = {"Prefer": "return=minimal"}


def _body(fields: Mapping[str, Any]) -> bytes:
    try:
        return to_bytes(plain(fields))
    except ValueError as error:
        raise InvalidInput(f"the value cannot be sent as JSON: {error}") from None


def _run_path(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


async def _pages(transport: Transport, path: str, query: Query) -> AsyncGenerator[Json, None]:
    after = None
    while True:
        page = await transport.request("GET", path, query=[*query, ("after", after)], headers=_MINIMAL)
        for item in page["items"]:
            yield item
        if (after := page["next"]) is None:
            return


class AsyncClient:
    """A connection to a server. The token is `DORMOUSE_TOKEN` by default.

    A request is sent again for `patience` seconds while the server is busy or away. That is safe, because each start
    carries an id and each event a key.
    """

    def __init__(self, url: str, *, token: str | None = None, patience: float = 30) -> None:
        self._transport = Transport(url, token or os.environ.get("DORMOUSE_TOKEN"), patience)
        self.url = self._transport.url
        self.token = self._transport.token

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. The runs go on."""
        await self._transport.close()

    @overload
    async def run(
        self,
        agent: Graph[T],
        input: Any = None,
        *,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: Priority | None = None,
    ) -> "AsyncRun[T]": ...
    @overload
    async def run(
        self,
        agent: str,
        input: Any = None,
        *,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: Priority | None = None,
    ) -> "AsyncRun[Any]": ...
    async def run(
        self,
        agent: Graph[T] | str,
        input: Any = None,
        *,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: Priority | None = None,
    ) -> "AsyncRun[Any]":
        """Starts a run, and returns once that is durable. If the `id` exists with this agent and input, gives that run.

        Given a graph, the run's output has its Python type. Given a name, it is JSON data. With no `priority`, the run
        has its agent's.
        """
        id = str(uuid.uuid4()) if id is None else id
        name, input = (agent, input) if isinstance(agent, str) else (agent.name, agent._state.encode_input(input))
        fields = {"agent": name, "id": id, "input": input, "labels": dict(labels or {}), "priority": priority}
        body = _body({key: value for key, value in fields.items() if value is not None})
        await self._transport.request("POST", "/runs", body=body, headers=_MINIMAL)
        return self.get(id) if isinstance(agent, str) else self.get(id, agent)

    @overload
    def get(self, id: str, graph: Graph[T]) -> "AsyncRun[T]": ...
    @overload
    def get(self, id: str, graph: None = None) -> "AsyncRun[Any]": ...
    def get(self, id: str, graph: Graph[T] | None = None) -> "AsyncRun[Any]":
        """Gives the handle of a run, without asking the server. `graph` gives its output a type."""
        return AsyncRun(self._transport, id, graph._output_codec.decode if graph else lambda output: output)

    async def list(
        self,
        *,
        status: Status | None = None,
        agent: str | None = None,
        labels: Mapping[str, str] | None = None,
        parent: str | None = None,
    ) -> AsyncGenerator[RunSummary, None]:
        """Goes through the root runs, newest first, or through the children of `parent`, oldest first."""
        query = [("status", status), ("agent", agent), ("parent", parent)]
        query += [("label", f"{name}={value}") for name, value in (labels or {}).items()]
        async for item in _pages(self._transport, "/runs", query):
            yield RunSummary.model_validate(item)


class AsyncRun(Generic[Output_co]):
    """The handle of one run. A `timeout` is in seconds, raises `TimeoutError`, and leaves the run alone."""

    def __init__(self, transport: Transport, id: str, decode: Callable[[Any], Output_co]) -> None:
        self.id = id
        self._transport, self._decode, self._path = transport, decode, _run_path(id)

    def __repr__(self) -> str:
        return f"AsyncRun({self.id!r})"

    async def view(self, *, at: int | None = None) -> RunView:
        """Reads the run as it is now, or as it was after the step `at`."""
        return RunView.model_validate(await self._transport.request("GET", self._path, query=[("at", at)]))

    async def wait(self, timeout: float | None = None) -> RunView:
        """Waits until the run has ended, is paused, or waits for an event or a timer."""
        async with asyncio.timeout(timeout):
            while True:
                answer = await self._transport.request("GET", self._path, query=[("wait", "5s")], pool=Pool.WAITS)
                view = RunView.model_validate(answer)
                if view.status != "running":
                    return view
                self._explain_delay(view)
                await asyncio.sleep(0.05)

    def _explain_delay(self, view: RunView) -> None:
        """A run that no worker fits would otherwise hang without a word. Many runs may share one reason."""
        for reason in (
            [view.blocked] if view.blocked else [one.reason for one in view.waits_for if "worker" in one.reason]
        ):
            if reason not in self._transport.explained:
                self._transport.explained.add(reason)
                log.warning("The run `%s` is held up: %s", self.id, reason)

    async def output(self, timeout: float | None = None) -> Output_co:
        """Waits until the run has ended, however long it waits for a person. Raises `RunFailed` or `RunCancelled`."""
        return self._output_of(await self._end(timeout))

    async def _end(self, timeout: float | None) -> RunView:
        backoff = Backoff(0)
        async with asyncio.timeout(timeout):
            while not (view := await self.wait()).ended:
                await backoff.sleep()
        return view

    def _output_of(self, view: RunView) -> Output_co:
        if view.status == "cancelled":
            raise RunCancelled(f"the run `{self.id}` was cancelled")
        if view.error is not None:
            raise RunFailed(self.id, view.error)
        return self._decode(view.output)

    async def send(self, event: str | Accept, payload: Any = None, *, key: str | None = None) -> None:
        """Delivers an event, and returns once that is durable. A repeat with the same `key` changes nothing.

        Given an entry of `accepts`, it goes to the run that asks, and raises `Conflict` if the question has changed.
        """
        path, kind, question = self._path, event, None
        if isinstance(event, Accept):
            path, kind, question = _run_path(event.run), event.type, event.question
        fields = {} if payload is None else json.loads(_body(payload))
        if not isinstance(fields, dict) or fields.get("type", kind) != kind:
            raise InvalidInput("an event's payload is an object with no `type` of its own", "invalid-event")
        if key is not None and not key.isprintable():
            raise InvalidInput(f"an event's key must be printable text, not {key!r}")
        headers = {"Idempotency-Key": str(uuid.uuid4()) if key is None else key, **_MINIMAL}
        body = _body({**fields, "type": kind})
        await self._transport.request(
            "POST", f"{path}/events", query=[("question", question)], body=body, headers=headers
        )

    async def stream(self, *, after: str | None = None, children: bool = True) -> AsyncGenerator[Event, None]:
        """Gives the run's events from its start, or `after` an event's id, until it ends.

        It connects again by itself, with no gap and no repeat. `children=False` leaves out those of its descendants.
        """
        backoff = Backoff(self._transport.patience)
        while True:
            query = [("after", after), ("children", "true" if children else None)]
            try:
                async with contextlib.aclosing(self._transport.messages(f"{self._path}/stream", query)) as messages:
                    async for message in messages:
                        comment = message.get("", "")
                        if "data" in message:
                            after = message.get("id", after)
                            yield Event.model_validate({**json.loads(message["data"]), "id": message.get("id")})
                        elif comment == "end":
                            return
                        elif comment == "open":
                            backoff.reset()
                        elif comment:
                            # Any other comment is the code of the error that ends the stream.
                            raise refusal(comment, f"the events of the run `{self.id}` cannot be read")
                raise Unavailable("the server closed the stream before the run had ended")
            except (Busy, Unavailable) as error:
                await backoff.sleep_or_raise(error)

    async def history(self) -> AsyncGenerator[Step, None]:
        """Goes through the run's steps, oldest first."""
        async for item in _pages(self._transport, f"{self._path}/history", []):
            yield Step.model_validate(item)

    async def cancel(self, *, force: bool = False) -> None:
        """Cancels the run and its descendants. Their finished work is undone, unless `force`."""
        await self._command("cancel", [("force", "true" if force else None)])

    async def pause(self) -> None:
        """Pauses the run and its descendants. Calls in flight finish."""
        await self._command("pause")

    async def resume(self) -> None:
        """Lifts a pause."""
        await self._command("resume")

    async def retry(self, *, upgrade: bool = False) -> None:
        """Continues a failed run from the work that failed; with `upgrade`, under the server's present definition."""
        await self._command("retry", [("upgrade", "true" if upgrade else None)])

    async def upgrade(self, *, rename: Mapping[str, str] | None = None) -> None:
        """Moves a waiting or paused run to the server's present definition. `rename` gives the new names of nodes."""
        await self._command("upgrade", body=_body({"rename": dict(rename or {})}))

    async def fork(
        self, at: int, *, id: str | None = None, set: Mapping[str, Any] | None = None
    ) -> "AsyncRun[Output_co]":
        """Makes a new, paused run from the step `at`, with the fields in `set` changed."""
        id = str(uuid.uuid4()) if id is None else id
        await self._command("fork", body=_body({"at": at, "id": id, "set": set}))
        return AsyncRun(self._transport, id, self._decode)

    async def delete(self, *, cancel: bool = False) -> None:
        """Deletes an ended root run with its descendants. `cancel` first cancels a live one."""
        query = [("cancel", "true" if cancel else None)]
        await self._transport.request("DELETE", self._path, query=query, repeatable=False)

    async def _command(self, name: str, query: Query = (), body: bytes | None = None) -> None:
        # These carry no key, so one whose outcome is unknown is not sent again.
        path = f"{self._path}/{name}"
        await self._transport.request("POST", path, query=query, body=body, headers=_MINIMAL, repeatable=False)

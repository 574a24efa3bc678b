"""The blocking client. It runs the async one on a background loop, so any thread may use it."""

import asyncio
import atexit
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Generic, Self, TypeVar, overload

from ._async_client import AsyncClient, AsyncRun
from ._graph import Graph
from ._loop import network
from ._views import Accept, Event, Priority, RunSummary, RunView, Status, Step

T = TypeVar("T")
Output_co = TypeVar("Output_co", covariant=True)


def _close_later(client: AsyncClient) -> None:
    # The collector may call this on any thread, the loop's own included, so it cannot wait.
    asyncio.run_coroutine_threadsafe(client.close(), network().loop)


class Client:
    """A connection to a server. The token is `DORMOUSE_TOKEN` by default.

    A request is sent again for `patience` seconds while the server is busy or away. That is safe, because each start
    carries an id and each event a key.
    """

    def __init__(self, url: str, *, token: str | None = None, patience: float = 30) -> None:
        self._client = AsyncClient(url, token=token, patience=patience)
        self.url = self._client.url
        self.token = self._client.token
        weakref.finalize(self, _close_later, self._client).atexit = False
        _open_clients.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections. The runs go on."""
        network().run(self._client.close())

    @overload
    def run(
        self,
        agent: Graph[T],
        input: Any = None,
        *,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: Priority | None = None,
    ) -> "Run[T]": ...
    @overload
    def run(
        self,
        agent: str,
        input: Any = None,
        *,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: Priority | None = None,
    ) -> "Run[Any]": ...
    def run(
        self,
        agent: Graph[T] | str,
        input: Any = None,
        *,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: Priority | None = None,
    ) -> "Run[Any]":
        """Starts a run, and returns once that is durable. If the `id` exists with this agent and input, gives that run.

        Given a graph, the run's output has its Python type. Given a name, it is JSON data. With no `priority`, the run
        has its agent's.
        """
        return Run(self, network().run(self._client.run(agent, input, id=id, labels=labels, priority=priority)))

    @overload
    def get(self, id: str, graph: Graph[T]) -> "Run[T]": ...
    @overload
    def get(self, id: str, graph: None = None) -> "Run[Any]": ...
    def get(self, id: str, graph: Graph[T] | None = None) -> "Run[Any]":
        """Gives the handle of a run, without asking the server. `graph` gives its output a type."""
        return Run(self, self._client.get(id, graph))

    def list(
        self,
        *,
        status: Status | None = None,
        agent: str | None = None,
        labels: Mapping[str, str] | None = None,
        parent: str | None = None,
    ) -> Iterator[RunSummary]:
        """Goes through the root runs, newest first, or through the children of `parent`, oldest first."""
        yield from network().iterate(self._client.list(status=status, agent=agent, labels=labels, parent=parent))


_open_clients: weakref.WeakSet[Client] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """aiohttp complains of connections that are still open when the program ends."""
    for client in list(_open_clients):
        client.close()


class Run(Generic[Output_co]):
    """The handle of one run. A `timeout` is in seconds, raises `TimeoutError`, and leaves the run alone."""

    def __init__(self, client: Client, run: AsyncRun[Output_co]) -> None:
        self.id = run.id
        self._client, self._run = client, run

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def view(self, *, at: int | None = None) -> RunView:
        """Reads the run as it is now, or as it was after the step `at`."""
        return network().run(self._run.view(at=at))

    def wait(self, timeout: float | None = None) -> RunView:
        """Waits until the run has ended, is paused, or waits for an event or a timer."""
        return network().run(self._run.wait(timeout))

    def output(self, timeout: float | None = None) -> Output_co:
        """Waits until the run has ended, however long it waits for a person. Raises `RunFailed` or `RunCancelled`."""
        return self._run._output_of(network().run(self._run._end(timeout)))

    def send(self, event: str | Accept, payload: Any = None, *, key: str | None = None) -> None:
        """Delivers an event, and returns once that is durable. A repeat with the same `key` changes nothing.

        Given an entry of `accepts`, it goes to the run that asks, and raises `Conflict` if the question has changed.
        """
        network().run(self._run.send(event, payload, key=key))

    def stream(self, *, after: str | None = None, children: bool = True) -> Iterator[Event]:
        """Gives the run's events from its start, or `after` an event's id, until it ends.

        It connects again by itself, with no gap and no repeat. `children=False` leaves out those of its descendants.
        """
        yield from network().iterate(self._run.stream(after=after, children=children))

    def history(self) -> Iterator[Step]:
        """Goes through the run's steps, oldest first."""
        yield from network().iterate(self._run.history())

    def cancel(self, *, force: bool = False) -> None:
        """Cancels the run and its descendants. Their finished work is undone, unless `force`."""
        network().run(self._run.cancel(force=force))

    def pause(self) -> None:
        """Pauses the run and its descendants. Calls in flight finish."""
        network().run(self._run.pause())

    def resume(self) -> None:
        """Lifts a pause."""
        network().run(self._run.resume())

    def retry(self, *, upgrade: bool = False) -> None:
        """Continues a failed run from the work that failed; with `upgrade`, under the server's present definition."""
        network().run(self._run.retry(upgrade=upgrade))

    def upgrade(self, *, rename: Mapping[str, str] | None = None) -> None:
        """Moves a waiting or paused run to the server's present definition. `rename` gives the new names of nodes."""
        network().run(self._run.upgrade(rename=rename))

    def fork(self, at: int, *, id: str | None = None, set: Mapping[str, Any] | None = None) -> "Run[Output_co]":
        """Makes a new, paused run from the step `at`, with the fields in `set` changed."""
        return Run(self._client, network().run(self._run.fork(at, id=id, set=set)))

    def delete(self, *, cancel: bool = False) -> None:
        """Deletes an ended root run with its descendants. `cancel` first cancels a live one."""
        network().run(self._run.delete(cancel=cancel))

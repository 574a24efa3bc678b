"""The sync and the async client, against a real server."""

import asyncio
import contextlib
import inspect
import pickle
import socket
import threading
from pathlib import Path

import pytest

import dormouse
from dormouse import AsyncClient, Client
from support import PATIENCE, Server

MANIFEST = """
id: counter
priority: low
context: {count: 0}
initial: counting
states:
  counting:
    on:
      ADD: {assign: {count: "{{ context.count + 1 }}"}, actions: {emit: {type: ADDED, text: "{{ event.text }}"}}}
      STOP: stopped
      BREAK: broken
  stopped: {type: final, output: "{{ context.count }}"}
  broken: {type: final, error: {code: snapped, message: It broke.}}
"""


@contextlib.contextmanager
def serving(folder):
    (folder / "counter.yaml").write_text(MANIFEST)
    server = Server(folder / "counter.yaml", folder / "store", folder / "log").launch()
    try:
        yield server.ready()
    finally:
        server.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@contextlib.contextmanager
def losing_every_other_answer(port):
    """A proxy that lets a request take effect, and then breaks the connection."""

    def serve():
        for number in range(1_000):
            try:
                outer, _ = listener.accept()
            except OSError:
                return
            with outer, outer.makefile("rb") as request, socket.create_connection(("127.0.0.1", port)) as inner:
                head = list(iter(request.readline, b"\r\n"))
                size = sum(int(line.split(b":")[1]) for line in head if line.lower().startswith(b"content-length"))
                inner.sendall(b"".join(head) + b"Connection: close\r\n\r\n" + request.read(size))
                answer = b"".join(iter(lambda inner=inner: inner.recv(65536), b""))
                if number % 2:
                    outer.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_start_and_an_event_whose_answers_were_lost_take_effect_once(server, client):
    with losing_every_other_answer(server.port) as url, Client(url) as unlucky:
        run = unlucky.run("counter", labels={"test": "lost"})
        run.send("ADD")
        assert run.view().context == {"count": 1}
        with pytest.raises(dormouse.Unavailable):
            run.pause()
    assert [one.id for one in client.list(labels={"test": "lost"})] == [run.id]


def test_errors_are_typed(client):
    run = client.run("counter", id="a/b c?d#é%41")
    for kind, attempt in [
        (dormouse.NotFound, lambda: client.get("missing").view()),
        (dormouse.NotFound, lambda: client.run("missing")),
        (dormouse.NotFound, lambda: next(client.get("missing").stream())),
        (dormouse.Conflict, lambda: client.run("counter", {"other": "input"}, id=run.id)),
        (dormouse.NotAccepted, lambda: run.send("UNKNOWN")),
        (dormouse.InvalidInput, lambda: client.run("counter", {"x": float("nan")})),
        (dormouse.InvalidInput, lambda: client.run("counter", object())),
        (dormouse.InvalidInput, lambda: run.send("ADD", {"type": "STOP"})),
        (dormouse.InvalidInput, lambda: run.send("ADD", key="two\nlines")),
        (dormouse.InvalidInput, lambda: Client("localhost:8080")),
        (TimeoutError, lambda: run.output(timeout=0.05)),
    ]:
        with pytest.raises(kind):
            attempt()
    run.send("BREAK")
    with pytest.raises(dormouse.RunFailed, match=r"It broke\.") as caught:
        run.output()
    assert pickle.loads(pickle.dumps(caught.value)).code == "snapped"


def test_a_server_that_stays_away_is_unavailable():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{reserved.getsockname()[1]}", patience=0.1)
        with client, pytest.raises(dormouse.Unavailable, match="cannot reach"):
            client.run("counter")


def test_a_run_has_the_priority_of_its_agent_unless_one_is_given(client):
    assert client.run("counter").view().priority == "low"
    assert client.run("counter", priority="normal").view().priority == "normal"


def test_history_fork_pause_and_delete(client):
    run = client.run("counter")
    for key in "aab":
        run.send("ADD", key=key)
    assert [step.input["type"] for step in run.history()] == ["start", "ADD", "ADD"]
    assert run.view(at=1).context == {"count": 1}

    fork = run.fork(1, set={"count": 40})
    assert fork.wait().status == "paused"
    fork.resume()
    fork.send("STOP")
    assert fork.output() == 40
    run.delete(cancel=True)
    with pytest.raises(dormouse.NotFound):
        run.view()


def test_a_stream_goes_on_after_the_server_was_killed_or_stopped():
    with serving(Path.cwd()) as server, Client(server.url, patience=PATIENCE) as client:
        run = client.run("counter")
        events, seen = run.stream(), []
        for text, stop in [("x" * 500_000, server.kill), ("\u2028\r\n", lambda: server.process.terminate())]:
            run.send("ADD", {"text": text})
            while not seen or seen[-1].data.get("text") != text:
                seen.append(next(events))
            stop()
            server.process.wait()
            server.launch().ready()
        run.send("STOP")
        seen += events

        assert seen[-1].type == "run.completed"
        assert seen == list(run.stream())
        assert list(run.stream(after=seen[-2].id)) == seen[-1:]
        assert list(run.stream(after=seen[-1].id)) == []


def test_the_async_client_lists_across_pages_and_streams(server):
    async def scenario():
        async with AsyncClient(server.url) as client:
            runs = await asyncio.gather(*(client.run("counter", labels={"test": "a=b&c"}) for _ in range(105)))
            listed = [one.id async for one in client.list(labels={"test": "a=b&c"}, status="waiting")]
            assert sorted(listed) == sorted(run.id for run in runs)
            output = asyncio.create_task(runs[0].output())
            await runs[0].send("STOP")
            assert await output == 0
            assert [event.type async for event in runs[0].stream()][-1] == "run.completed"

    asyncio.run(scenario())


def test_both_clients_have_the_same_methods():
    def methods(kind):
        public = {name: member for name, member in vars(kind).items() if not name.startswith("_")}
        return {name: (list(inspect.signature(one).parameters), one.__doc__) for name, one in public.items()}

    assert methods(Client) == methods(AsyncClient)
    assert methods(dormouse.Run) == methods(dormouse.AsyncRun)

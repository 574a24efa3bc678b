"""Runs Dormouse and its peers back to back on one disk, and prints the tables of docs/performance.md."""

import argparse
import contextlib
import fnmatch
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import report

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benches" / "peers"
NOBODY = 65534

# Workload, size, and who runs it. A peer's park is smaller than ours: a million runs would take it over an hour.
RUST = ["manifest", "typed"]
LIBRARIES = [*RUST, "langgraph", "dbos", "xstate"]
PLAN: list[tuple[str, int, list[str]]] = [
    ("swarm", 1000, [*LIBRARIES, "temporal", "python", "manifest-postgres", "typed-postgres", "dbos-postgres"]),
    ("children", 1000, ["manifest"]),
    ("short", 1000, ["manifest-postgres"]),
    ("bare", 1000, ["manifest"]),
    ("chain", 1000, [*LIBRARIES, "temporal", "python"]),
    ("ballast", 1000, RUST),
    ("fanout", 1000, [*LIBRARIES, "temporal"]),
    ("fanout", 100_000, RUST),
    ("history", 1000, LIBRARIES),
    ("history", 10_000, RUST),
    ("cold", 3, LIBRARIES),
    ("pure", 100_000, ["manifest", "xstate"]),
    ("http", 20, ["manifest"]),
    ("park", 1000, ["langgraph", "dbos-postgres", "temporal", "xstate"]),
    ("park", 1_000_000, RUST),
    ("chats", 1000, ["floor", "manifest", "langgraph"]),
    ("chats", 10_000, ["floor", "manifest", "langgraph"]),
]


class Job(NamedTuple):
    workload: str
    size: int
    who: str

    def __str__(self) -> str:
        return f"{self.workload}:{self.size}:{self.who}"

    def matches(self, patterns: list[str]) -> bool:
        names = (self.workload, self.who, f"{self.workload}:{self.who}", str(self))
        return any(fnmatch.filter(names, pattern) for pattern in patterns)


JOBS = [Job(workload, size, who) for workload, size, runners in PLAN for who in runners]


def build() -> dict[str, Path]:
    """Gives the paths of `workloads`, and of the binary `dormouse`, which Cargo builds along with any benchmark."""
    command = ["cargo", "bench", "--bench", "workloads", "--no-run", "--message-format", "json"]
    lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    artifacts = (json.loads(line) for line in lines)
    return {one["target"]["name"]: Path(one["executable"]) for one in artifacts if one.get("executable")}


def sync_rate(folder: Path) -> float:
    """Appends of 4 KB, each followed by fdatasync, in a second."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        start = time.perf_counter()
        for _ in range(200):
            file.write(bytes(4096))
            os.fdatasync(file.fileno())
        return 200 / (time.perf_counter() - start)


@contextlib.contextmanager
def postgres() -> Iterator[str]:
    """A new server with its default settings, on loopback."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        # PostgreSQL refuses to run as root.
        user = NOBODY if os.geteuid() == 0 else None
        if user:
            os.chown(folder, user, user)

        def run(program: str, *arguments: str) -> None:
            command = [str(programs / program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "bench", "-A", "trust", "--no-locale", "-E", "UTF8")
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -k '' -p {port}", "start")
        try:
            yield f"postgresql://bench@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


class Bench(NamedTuple):
    binaries: dict[str, Path]
    work: Path
    chat_limit: int

    def measure(self, job: Job) -> dict[str, Any]:
        """One new process on a new store."""
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            if job.workload == "chats":
                return self.chats(job, folder)
            with postgres() if job.who.endswith("-postgres") else contextlib.nullcontext("") as url:
                return self.run(self.command(job, url), job.size, folder)

    def command(self, job: Job, url: str) -> list[str | Path]:
        """Each peer gets its best durable settings."""
        name, workload = job.who.removesuffix("-postgres"), job.workload
        if name in RUST:
            flags = [*["--typed"] * (name == "typed"), *["--store", url] * bool(url)]
            return [self.binaries["workloads"], workload, "--binary", self.binaries["dormouse"], *flags]
        if name == "python":
            return self.python("dormouse_bench.py", workload)
        if name == "langgraph":
            return self.python("langgraph_bench.py", workload, *["--delta"] * (workload == "history"))
        if name == "dbos":
            return self.python("dbos_bench.py", workload, *(["--postgres", url] if url else ["--wal"]))
        if name == "temporal":
            return self.python("temporal_bench.py", workload)
        return ["node", PEERS / "xstate_bench.mjs", "chain" if workload == "pure" else workload]

    def python(self, driver: str, *arguments: str) -> list[str | Path]:
        return [self.work / "peers" / "venv" / "bin" / "python", PEERS / driver, *arguments]

    def chats(self, job: Job, folder: str) -> dict[str, Any]:
        """The model is a process of its own, which says at its end what it has seen."""
        workloads = self.binaries["workloads"]
        commands: dict[str, list[str | Path]] = {
            "floor": [workloads, "chats-floor"],
            "manifest": [workloads, "chats"],
            "langgraph": self.python("langgraph_chats.py"),
        }
        serve: list[str | Path] = [workloads, "model", "--dir", folder]
        with subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as model:
            assert model.stdout
            flags = ["--model", model.stdout.readline().strip(), "--chat-limit", str(self.chat_limit)]
            figures = self.run([*commands[job.who], *flags], job.size, folder)
            return {**json.loads(model.communicate()[0]), **figures}

    def run(self, command: list[str | Path], size: int, folder: str) -> dict[str, Any]:
        environment = {
            **os.environ,
            "PATH": f"{self.binaries['dormouse'].parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "sdk" / "python" / "src"),
            "NODE_PATH": str(self.work / "peers" / "node_modules"),
            "DO_NOT_TRACK": "1",
        }
        command = [*command, "--dir", folder, "--size", str(size)]
        output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
        return dict(json.loads(output.splitlines()[-1]))


def missing_rounds(jobs: list[Job], options: argparse.Namespace) -> Iterator[Job]:
    """The runners of one workload take turns, so that a slow spell of the disk does not fall on one alone."""
    done = report.by_job(report.read(options.results))

    def rounds(job: Job) -> int:
        is_peer = job.who.removesuffix("-postgres") not in (*RUST, "python", "floor")
        # Parking a million runs takes minutes.
        return 1 if job.size >= 1_000_000 else options.peer_rounds if is_peer else options.rounds

    for workload, size, _ in PLAN:
        runners = [job for job in jobs if (job.workload, job.size) == (workload, size)]
        for turn in range(max(options.rounds, options.peer_rounds)):
            yield from (job for job in runners if len(done.get(job, [])) <= turn < rounds(job))


def prepare(jobs: list[Job], options: argparse.Namespace) -> Bench:
    if any(job.who == "temporal" for job in jobs) and not shutil.which("temporal"):
        sys.exit("`temporal` is not on the PATH: install Temporal's CLI, or pass --skip temporal")
    # Dormouse lets its calls have half of the descriptors, and each chat needs one.
    needed = max((2 * job.size for job in jobs if job.workload == "chats"), default=0)
    _, allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed < needed:
        sys.exit(f"the chats need a `ulimit -Hn` of {needed}, and it is {allowed}: raise it, or pass --skip chats")
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, allowed))

    work = options.work.resolve()
    if not (work / "peers" / "node_modules").exists():
        shutil.rmtree(work / "peers", ignore_errors=True)
        subprocess.run(["sh", PEERS / "setup.sh", work / "peers"], check=True, stdout=sys.stderr)
    ready = options.binaries and {name: options.binaries.resolve() / name for name in ("workloads", "dormouse")}
    return Bench(ready or build(), work, options.chat_limit)


def run_all(jobs: list[Job], bench: Bench, results: Path) -> list[Job]:
    """Appends each result as it comes. Gives the jobs that failed."""
    failed = []
    for job in jobs:
        syncs, started = sync_rate(bench.work), time.perf_counter()
        try:
            figures = bench.measure(job)
        except subprocess.CalledProcessError as error:
            figures = {"error": f"exit status {error.returncode}"}
            failed.append(job)
        line = json.dumps({**figures, **job._asdict(), "disk_syncs_per_s": syncs})
        with results.open("a", encoding="utf-8") as file:
            print(line, file=file)
        print(f"{job} took {time.perf_counter() - started:.1f} s: {line}", file=sys.stderr, flush=True)
    return failed


def parse_options() -> argparse.Namespace:
    epilog = "A PATTERN is WORKLOAD, RUNNER, WORKLOAD:RUNNER or WORKLOAD:SIZE:RUNNER, and may hold a `*`."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog)
    parser.add_argument("only", nargs="*", metavar="PATTERN", help="run only what matches one of these")
    parser.add_argument("--skip", nargs="+", action="extend", default=[], metavar="PATTERN", help="leave these out")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-rounds", type=int, help="by default as many as --rounds")
    parser.add_argument("--results", type=Path, help="a JSON-lines file to add to. Its rounds are not run again")
    parser.add_argument("--list", action="store_true", help="only say what would run")
    parser.add_argument("--report", action="store_true", help="run nothing, and print what --results holds")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    parser.add_argument("--binaries", type=Path, help="a folder with `workloads` and `dormouse`, in place of a build")
    parser.add_argument("--work", type=Path, default=ROOT / "target" / "compare", help="for the peers and the stores")
    parser.add_argument("--chat-limit", type=int, default=600, help="the seconds after which a chat has timed out")
    options = parser.parse_args()
    for pattern in [*options.only, *options.skip]:
        if not any(job.matches([pattern]) for job in JOBS):
            parser.error(f"nothing matches `{pattern}`: see --list")
    if options.report and not (options.results and options.results.exists()):
        parser.error("--report needs --results, with a file that exists")
    options.results = options.results or options.work / time.strftime("results-%Y%m%d-%H%M%S.jsonl")
    options.peer_rounds = options.rounds if options.peer_rounds is None else options.peer_rounds
    return options


def main() -> None:
    options = parse_options()
    chosen = [job for job in JOBS if job.matches(options.only or ["*"]) and not job.matches(options.skip)]
    jobs, failed = list(missing_rounds(chosen, options)), []
    if options.list:
        print(*jobs, sep="\n")
        return
    if jobs and not options.report:
        bench = prepare(jobs, options)
        print(f"The results go to {options.results}", file=sys.stderr)
        failed = run_all(jobs, bench, options.results)
    results = report.read(options.results)
    print(report.text(results))
    if options.chart:
        options.chart.write_text(report.chart(report.by_job(results)), encoding="utf-8")
    if failed:
        sys.exit(f"failed: {', '.join(map(str, failed))}")


if __name__ == "__main__":
    main()

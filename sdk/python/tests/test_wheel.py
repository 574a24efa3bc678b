"""The wheel, in a fresh virtual environment with no Rust: the quick start, kills, and the pages of the manual."""

import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from support import PATIENCE, ROOT, binary, cli, engines_in, wait_for

README = ROOT / "sdk/python/README.md"
PAGES = [README, ROOT / "docs/tutorials/python.md", ROOT / "docs/python.md", ROOT / "docs/langgraph.md"]


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """The environment variables of someone who has installed the wheel, and has nothing else on the PATH."""
    folder = tmp_path_factory.mktemp("wheel")
    tools = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([ROOT / "sdk/python/tests/wheel.sh", binary(), folder], env=tools, check=True)
    (wheel,) = folder.glob("dormouse-*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "venv/bin/python",
        "--disable-pip-version-check",
        "--quiet",
    ]
    offline = ["--no-index", "--find-links", Path(sys.prefix, "wheels")]
    subprocess.run([*pip, "install", "--no-compile", *offline, wheel, "pytest"], check=True)
    yield {"PATH": str(folder / "venv/bin"), "PYTHONUNBUFFERED": "1"}
    shutil.rmtree(folder)


def blocks(page):
    return re.findall(r"(?ms)^```([^\n]*)\n(.*?)^```$", page.read_text())


def run(line, user):
    done = subprocess.run(line, shell=True, env=user, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_prints_what_it_shows(page, user):
    """A block with `file=NAME` is saved. In a `console` block, `$` opens a command, and `…` stands for any text."""
    commands = 0
    for opening, text in blocks(page):
        if " file=" in opening:
            Path(opening.split(" file=")[1]).write_text(text)
        for session in text.split("$ ")[1:] if opening == "console" else []:
            line, *shown = session.splitlines()
            printed = iter(" ".join(one.split()) for one in run(line, user).splitlines())
            for expected in shown:
                pattern = ".*".join(map(re.escape, " ".join(expected.split()).split("…")))
                assert any(re.fullmatch(pattern, one) for one in printed), f"`{line}` did not print `{expected}`"
            commands += 1
    assert commands > 0


def test_the_example_of_the_project_s_readme_runs(user):
    Path("hello.py").write_text(dict(blocks(ROOT / "README.md"))["python file=hello.py"])
    assert run("python hello.py", user) == "Hello, world!\n"


def finished_functions():
    """Reads a copy of the store, so that the next program is the first to open the one that was killed."""
    shutil.rmtree("copy", ignore_errors=True)
    shutil.copytree(".dormouse", "copy", ignore=shutil.ignore_patterns("peers"))
    if not cli("list", "--store", "copy"):
        return 0
    return sum(call["status"] == "done" for call in cli("history", "r1", "--calls", "--store", "copy"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("DORMOUSE_FUZZ_SEEDS", "1"))))
def test_the_quick_start_repeats_no_finished_function_when_it_is_killed(seed, user):
    assert not shutil.which("cargo", path=user["PATH"]) and not shutil.which("rustc", path=user["PATH"])
    Path("research.py").write_text(next(text for opening, text in blocks(README) if opening.startswith("python")))
    *functions, result = dict(blocks(README))["console"].split("$ ")[1].splitlines()[1:]
    # By its path, as when the environment has not been activated.
    command, environment = [f"{user['PATH']}/python", "research.py"], {**user, "PATH": "/nowhere"}
    chance, finished, calls = random.Random(seed), 0, Counter()

    def check(printed):
        """Each function prints one line, and they run one after another."""
        started = [line for line in printed if line != result]
        assert started == functions[finished : finished + len(started)]
        calls.update(started)
        return len(started)

    for lines, delay in [(0, chance.random() / 5), *((chance.randint(1, 2), chance.random() * 0.6) for _ in range(3))]:
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as program:
            wait_for("the engine", lambda: engines_in(Path.cwd()) or program.poll() is not None)
            printed = "".join(program.stdout.readline() for _ in range(lines))
            time.sleep(delay)
            program.kill()
            started = check((printed + program.stdout.read()).splitlines())
        wait_for("the engine to notice", lambda: not engines_in(Path.cwd()))
        before, finished = finished, finished_functions() if Path(".dormouse").exists() else 0
        assert finished - before in (max(0, started - 1), started)

    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, timeout=PATIENCE, check=True)
    assert finished + check(printed.stdout.splitlines()) == len(functions)
    assert printed.stdout.splitlines()[-1] == result
    assert max(calls.values()) > 1, "no kill cut a function off"

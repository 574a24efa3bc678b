"""The tables and the chart of a comparison, from its file of results."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Result = dict[str, Any]
# The result of each round, by workload, size and runner.
Figures = dict[tuple[str, int, str], list[Result]]

NAMES = {
    "manifest": "Dormouse, manifest",
    "typed": "Dormouse, typed Rust",
    "langgraph": "LangGraph",
    "dbos": "DBOS",
    "temporal": "Temporal",
    "xstate": "XState",
}
CHAT_NAMES = {"floor": "no framework", "manifest": "Dormouse", "langgraph": "LangGraph"}
DURABLE_PEERS = ("langgraph", "dbos", "temporal")


class Row(NamedTuple):
    label: str
    workload: str
    size: int
    field: str
    scale: float = 1
    # The runners that differ from the usual ones, by column.
    instead: tuple[tuple[str, str], ...] = ()
    peers_size: int | None = None
    # The columns that the lead is over, and the row that has their figures if this one does not.
    rivals: tuple[str, ...] = DURABLE_PEERS
    rivals_row: "Row | None" = None
    # Another row of Dormouse's own, of whose rate this is given as a share, and its name.
    share_of: "tuple[Row, str] | None" = None

    def values(self, figures: Figures, column: str) -> list[float]:
        size = self.size if column in ("manifest", "typed") else self.peers_size or self.size
        results = figures.get((self.workload, size, dict(self.instead).get(column, column)), [])
        return [result[self.field] * self.scale for result in results if self.field in result]

    def medians(self, figures: Figures) -> dict[str, float]:
        return {column: statistics.median(values) for column in NAMES if (values := self.values(figures, column))}


ON_POSTGRES = tuple((column, f"{column}-postgres") for column in NAMES)
# The SDK takes the manifest's column, so that its lead over the peers is the one that is shown.
IN_PYTHON = (("manifest", "python"), ("typed", "nobody"), ("xstate", "nobody"))
SWARM = Row("swarm, steps/s", "swarm", 1000, "steps_per_s")
POSTGRES_SWARM = Row("swarm on PostgreSQL, steps/s", "swarm", 1000, "steps_per_s", instead=ON_POSTGRES)
BARE = Row("bare loop on the same store, commits/s", "bare", 1000, "steps_per_s")
CHAIN = Row("chain, steps/s", "chain", 1000, "steps_per_s", share_of=(BARE, "the bare loop"))
ROWS = [
    SWARM,
    Row("swarm, until the store has closed, steps/s", "swarm", 1000, "steps_per_s_with_close", rivals_row=SWARM),
    Row("swarm as the children of one `dormouse run`, steps/s", "children", 1000, "steps_per_s", rivals_row=SWARM),
    POSTGRES_SWARM,
    POSTGRES_SWARM._replace(
        label="runs of two steps on PostgreSQL, steps/s", workload="short", share_of=(POSTGRES_SWARM, "the swarm there")
    ),
    CHAIN,
    BARE,
    Row("chain, syncs a step", "chain", 1000, "syncs_per_step"),
    Row("chain in a 10 MB context, steps/s", "ballast", 1000, "steps_per_s"),
    Row("swarm of Python functions, steps/s", "swarm", 1000, "steps_per_s", instead=IN_PYTHON),
    Row("chain of Python functions, steps/s", "chain", 1000, "steps_per_s", instead=IN_PYTHON),
    Row("pure step, steps/s", "pure", 100_000, "steps_per_s", rivals=("xstate",)),
    Row("fan-out of 1,000, ms", "fanout", 1000, "seconds", 1000),
    Row("fan-out of 100,000, ms per 1,000", "fanout", 100_000, "seconds", 10),
    Row("history of 1,000, ms", "history", 1000, "seconds", 1000),
    Row("history of 1,000, MB on disk", "history", 1000, "disk_bytes", 1e-6),
    Row("history of 1,000, MB once the store has closed", "history", 1000, "closed_disk_bytes", 1e-6),
    Row("history of 10,000, ms per 1,000", "history", 10_000, "seconds", 100),
    Row("park: waking one, ms", "park", 1_000_000, "wake_ms", instead=(("dbos", "dbos-postgres"),), peers_size=1000),
    Row("park: MB resident", "park", 1_000_000, "rss_bytes", 1e-6),
    Row("park: reopening, s", "park", 1_000_000, "reopen_seconds"),
    Row("HTTP messages accepted a second", "http", 20, "accepted_per_s"),
    Row("HTTP messages, p99 in ms", "http", 20, "p99_ms"),
    Row("cold start, ms", "cold", 3, "ms"),
    Row("the binary, MB", "children", 1000, "binary_bytes", 1e-6),
]


def read(path: Path) -> list[Result]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []


def by_job(results: list[Result]) -> Figures:
    figures: Figures = defaultdict(list)
    for result in results:
        if "error" not in result:
            figures[result["workload"], result["size"], result["who"]].append(result)
    return figures


def number(value: float) -> str:
    if math.isinf(value):
        return "no answer"
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def count(value: float) -> str:
    return f"{value:,.0f}"


def cell(values: list[float], show: Callable[[float], str] = number) -> str:
    if not values:
        return ""
    median, least, most = show(statistics.median(values)), show(min(values)), show(max(values))
    return median if least == most else f"{median} ({least}–{most})"


def lead(row: Row, figures: Figures) -> str:
    """Compares the manifest's median with that of the best rival, and with the row that it is a share of."""
    ours = row.medians(figures).get("manifest")
    if ours is None:
        return ""
    theirs = (row.rivals_row or row).medians(figures)
    is_rate = row.field.startswith("steps_per_s")
    leads = {peer: ours / theirs[peer] if is_rate else theirs[peer] / ours for peer in row.rivals if peer in theirs}
    parts = []
    if leads:
        best = min(leads, key=lambda peer: leads[peer])
        parts.append(f"{number(leads[best])}× {NAMES[best]}")
    if row.share_of and (whole := row.share_of[0].medians(figures).get("manifest")):
        parts.append(f"{ours / whole:.0%} of {row.share_of[1]}")
    return "; ".join(parts)


def markdown(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [head, ["---"] * len(head), *rows]) if rows else ""


def main_table(figures: Figures) -> str:
    columns = [column for column in NAMES if any(row.values(figures, column) for row in ROWS)]
    rows = [
        [row.label, *(cell(row.values(figures, column)) for column in columns), lead(row, figures)]
        for row in ROWS
        if row.medians(figures)
    ]
    return markdown(["median (range)", *(NAMES[column] for column in columns), "lead"], rows)


def chat_table(figures: Figures) -> str:
    rows = []
    for (workload, size, who), results in figures.items():
        if workload != "chats":
            continue
        delays = [[math.inf if one[key] is None else one[key] / 1000 for one in results] for key in ("p50_ms", "p99_ms")]
        memory = [one["peak_rss_bytes"] / 1e6 for one in results]
        counts = {
            key: cell([one[key] for one in results], count)
            for key in ("most_streams", "missed_deltas", "failed", "timed_out")
        }
        if limits := [one["limit_seconds"] for one in results if one["timed_out"]]:
            counts["timed_out"] += f" at {min(limits)} s"
        rows.append((size, [count(size), CHAT_NAMES[who], *map(cell, delays), cell(memory), *counts.values()]))
    head = ["chats", "on", "added delay, p50 in s", "p99 in s", "peak MB"]
    head += ["most streams at once", "missed a delta", "failed", "timed out"]
    return markdown(head, [cells for _, cells in sorted(rows)])


def text(results: list[Result]) -> str:
    figures = by_job(results)
    parts = [main_table(figures), chat_table(figures)]
    if results:
        parts.append(f"The disk took {cell([result['disk_syncs_per_s'] for result in results])} syncs a second.")
    parts += [f"{one['who']} failed a round of {one['workload']}: {one['error']}." for one in results if "error" in one]
    return "\n\n".join(part for part in parts if part)


def chart(figures: Figures) -> str:
    """Bars on a linear scale, a group for each of the main workloads."""
    shapes, top = [], 8
    for row in (SWARM, POSTGRES_SWARM, CHAIN):
        medians = row.medians(figures)
        shapes.append(f'<text x="12" y="{top + 20}" font-weight="600">{row.label}</text>')
        top += 30
        for column, median in medians.items():
            width = max(1, 440 * median / max(medians.values()))
            colour = "#b4631f" if column in ("manifest", "typed") else "#9aa0a6"
            name = NAMES[column] + " (stores nothing)" * (column == "xstate")
            shapes.append(f'<text x="180" y="{top + 13}" text-anchor="end">{name}</text>')
            shapes.append(f'<rect x="188" y="{top}" width="{width:.0f}" height="17" rx="2" fill="{colour}"/>')
            shapes.append(f'<text x="{194 + width:.0f}" y="{top + 13}">{number(median)}</text>')
            top += 22
    size = f'width="700" height="{top + 10}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#202124">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>", ""])

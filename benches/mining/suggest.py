"""Measures how well a suite drafted from good tau-bench runs flags the failed runs of other tasks.

Usage: python3 benches/mining/suggest.py JEV SHARED

Each domain's tasks are dealt alternately into two halves. The passing runs of one half make the draft, which then
scores all runs of the other. Any verdict but `success` is a flag.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

Run = dict[str, Any]


def jev_on(command: list[str], runs: list[Run]) -> str:
    lines = "".join(json.dumps(run) + "\n" for run in runs)
    return subprocess.run(
        [*command, "--traces", "-"], input=lines, text=True, check=True, capture_output=True
    ).stdout


def flagged(jev: str, suite: str, runs: list[Run]) -> set[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        config.write(suite)
        config.flush()
        output = jev_on(
            [jev, "evaluate", "--config", config.name, "--format", "json", "--fail-on", "never"], runs
        )
    verdicts = map(json.loads, output.splitlines())
    return {verdict["trace_id"] for verdict in verdicts if verdict["verdict"] != "success"}


def tally(runs: list[Run], flags: set[str]) -> Counter[str]:
    failed = {run["id"] for run in runs if not run["reward"]}
    return Counter(runs=len(runs), failed=len(failed), flagged=len(flags), right=len(flags & failed))


def report(label: str, counts: Counter[str]) -> None:
    precision = f"{counts['right'] / counts['flagged']:.2f}" if counts["flagged"] else "none"
    print(
        f"{label:40}{counts['runs']:4} runs{counts['failed']:4} failed{counts['flagged']:4} flagged"
        f"  precision {precision}  recall {counts['right'] / counts['failed']:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jev")
    parser.add_argument("shared", type=Path)
    args = parser.parse_args()
    drafted: Counter[str] = Counter()
    builtin: Counter[str] = Counter()
    for domain in ("airline", "retail"):
        packed = (args.shared / "tau" / f"{domain}.jsonl.gz").read_bytes()
        runs = [json.loads(line) for line in gzip.decompress(packed).splitlines()]
        tasks = sorted({run["task_id"] for run in runs})
        for half, name in enumerate(("first", "second")):
            good = [run for run in runs if run["task_id"] in tasks[half::2] and run["reward"]]
            others = [run for run in runs if run["task_id"] not in tasks[half::2]]
            draft = jev_on([args.jev, "suggest"], good)
            if flagged(args.jev, draft, good):
                sys.exit(f"the {domain} draft flags runs that it came from")
            counts = tally(others, flagged(args.jev, draft, others))
            report(f"{domain}, {name} half ({len(good)} good runs)", counts)
            drafted += counts
        builtin += tally(runs, flagged(args.jev, "include: [builtin]", runs))
    report("all four drafts", drafted)
    report("builtin alone", builtin)


if __name__ == "__main__":
    main()

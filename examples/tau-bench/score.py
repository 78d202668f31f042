"""Scores the tau-bench suites against the benchmark's rewards, and prints the tables of docs/tau-bench.md.

Usage: score.py FOLDER [JEV], where FOLDER holds airline.jsonl.gz and retail.jsonl.gz.
"""

import gzip
import json
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

DOMAINS = ("airline", "retail")


@dataclass
class Run:
    failed: bool
    flagged: bool
    # The name and severity of each check that failed or broke.
    findings: list[tuple[str, str]]


def score(jev: str, suite: Path, traces: Path) -> list[Run]:
    with gzip.open(traces, "rt", encoding="utf-8") as lines:
        rewards = {run["id"]: run["reward"] for run in map(json.loads, lines)}
    command = [jev, "evaluate", "--config", str(suite), "--traces", str(traces), "--format", "json"]
    result = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=False)
    verdicts = [json.loads(line) for line in result.stdout.split("\n") if line]
    if result.returncode not in (0, 1) or len(verdicts) != len(rewards):
        sys.exit(f"jev scored {len(verdicts)} of the {len(rewards)} runs in {traces}")
    return [
        Run(
            failed=rewards[verdict["trace_id"]] < 1,
            flagged=verdict["verdict"] != "success",
            findings=[
                (check["name"], check["severity"] if check["status"] == "FAIL" else "ERROR")
                for check in verdict["checks"]
                if check["status"] in ("FAIL", "ERROR")
            ],
        )
        for verdict in verdicts
    ]


def summary(name: str, runs: list[Run]) -> str:
    failed = sum(run.failed for run in runs)
    flagged = sum(run.flagged for run in runs)
    caught = sum(run.failed and run.flagged for run in runs)
    precision, recall = caught / max(flagged, 1), caught / max(failed, 1)
    return f"| {name} | {len(runs)} | {failed} | {flagged} | {caught} | {precision:.2f} | {recall:.2f} |"


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    folder, jev = Path(sys.argv[1]), sys.argv[2] if len(sys.argv) == 3 else "jev"
    suites = Path(__file__).parent
    scored = {
        domain: score(jev, suites / f"{domain}.yaml", folder / f"{domain}.jsonl.gz") for domain in DOMAINS
    }

    print("| Domain | Runs | Failed | Flagged | Flagged and failed | Precision | Recall |")
    print("|---|---|---|---|---|---|---|")
    for domain, runs in scored.items():
        print(summary(domain, runs))
    print(summary("both", [run for runs in scored.values() for run in runs]))

    print("\n| Domain | Check | Severity | Runs that break it | Of those, failed |")
    print("|---|---|---|---|---|")
    for domain, runs in scored.items():
        broken = Counter(finding for run in runs for finding in run.findings)
        failed = Counter(finding for run in runs if run.failed for finding in run.findings)
        for name, severity in sorted(broken, key=lambda finding: (finding[1], -broken[finding], finding[0])):
            print(
                f"| {domain} | `{name}` | {severity} | {broken[name, severity]} | {failed[name, severity]} |"
            )


if __name__ == "__main__":
    main()

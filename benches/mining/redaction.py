"""Measures what redaction misses, and what it removes needlessly, on tau-bench runs and captured traces.

Usage: python3 benches/mining/redaction.py JEV SHARED [--show]

The truth does not come from Jev's detectors. For tau-bench it is every customer's name, address, e-mail and date of
birth in any tool call of any run, so a value counts as missed also in a run that never shows it under a key.
"""

import argparse
import gzip
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FAIL_EVERY_RUN = """
builtin: {final_output: {min_length: 1000000}}
scoring: {thresholds: {success: 99, degraded: 99}}
redaction: {enabled: %s}
"""
FIELDS = {
    "first_name": "name",
    "last_name": "name",
    "address1": "street",
    "address2": "street",
    "zip": "zip",
    "dob": "birth date",
}
EMAIL = r"[\w.]+@[\w.]+\w"
MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
# The benchmark is set in 2024, so any date before 2020 is a birth date.
OLD_YEAR = r"(?:19\d\d|20[01]\d)"
BIRTH_DATE = rf"{MONTH} \d+(?:st|nd|rd|th)?,? {OLD_YEAR}|\d\d?/\d\d?/{OLD_YEAR}|{OLD_YEAR}-\d\d-\d\d"
KEPT = {
    "order and item ids": r"#?W\d{7}|\b\d{10}\b|\b\d{12}\b|\b(?:ORD|RF)-\w+",
    "reservations and flights": r"\b(?=[A-Z0-9]*[A-Z])[A-Z0-9]{6}\b",
    "amounts": r"\$[\d,]+(?:\.\d+)?|\b\d+\.\d\d?\b",
}
PLACEHOLDER = r"\[[A-Z_]+_\d+\]"


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from leaves(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, key)
    elif value is not None:
        yield key, str(value)


def export(jev: str, paths: list[Path], redacted: bool) -> list[str]:
    """Every text of every run's content, in an order that redaction does not change."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        config.write(FAIL_EVERY_RUN % json.dumps(redacted))
        config.flush()
        command = [
            jev,
            "export",
            "--config",
            config.name,
            "--max-per-signature",
            "0",
            "--traces",
            *map(str, paths),
        ]
        lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
    runs = sorted((json.loads(line)["trajectory"] for line in lines), key=lambda run: run["trace_id"])
    print(f"{len(runs)} runs, {'redacted' if redacted else 'raw'}", file=sys.stderr)
    content = [
        [
            [run[field] for field in ("system_prompt", "user_goal", "final_output")],
            [step.get("text") for step in run["steps"]],
            [[call["arguments"], call["result"], call["error"]] for call in run["tool_calls"]],
        ]
        for run in runs
    ]
    return [text for _, text in leaves(content)]


def tau_truth(paths: list[Path]) -> tuple[dict[str, str], set[str]]:
    """A pattern for each kind of personal value, and the customers' cities."""
    values: dict[str, set[str]] = {kind: set() for kind in [*FIELDS.values(), "city"]}
    for path in paths:
        for line in gzip.decompress(path.read_bytes()).splitlines():
            for message in json.loads(line)["messages"]:
                texts = [call["function"]["arguments"] for call in message.get("tool_calls") or []]
                for text in [*texts, message["content"] or ""]:
                    for key, value in re.findall(r'"(\w+)": ?"([^"]{2,})"', text):
                        if key in FIELDS or key == "city":
                            values[FIELDS.get(key, key)].add(value)

    def any_of(words: set[str]) -> str:
        return "|".join(map(re.escape, sorted(words, key=lambda word: (-len(word), word))))

    lower = any_of({name.lower() for name in values["name"]})
    truth = {
        "e-mail": EMAIL,
        "name": rf"\b(?:{any_of(values['name'])})\b",
        "name in a user id": rf"\b(?:{lower})_(?:{lower})(?=_\d)",
        "street": rf"\b(?:{any_of(values['street'])})\b",
        "zip": rf"\b(?:{any_of(values['zip'])})\b",
        "birth date": BIRTH_DATE,
    }
    return truth, values["city"]


def removed(raw: str, redacted: str) -> list[str]:
    """What stood where the placeholders are."""
    pieces = re.split(rf"{PLACEHOLDER}(?:[ _]{PLACEHOLDER})*", redacted)
    aligned = re.fullmatch("(.+?)".join(map(re.escape, pieces)), raw, re.DOTALL)
    return list(aligned.groups()) if aligned else [raw]


def measure(
    jev: str, paths: list[Path], truth: dict[str, str], cities: set[str], show: bool
) -> tuple[float, float]:
    """Prints the table, and returns the shares of values missed and of removals that were needless."""
    raw, redacted = export(jev, paths, False), export(jev, paths, True)
    before, after = "\n".join(raw), "\n".join(redacted)
    present = missed = 0
    for kind, pattern in {**truth, **KEPT}.items():
        found, left = re.findall(pattern, before), re.findall(pattern, after)
        print(f"  {kind:26}{len(found):6} before{len(left):6} after")
        if kind in truth:
            present, missed = present + len(found), missed + len(left)
            if show and left:
                print("   ", Counter(left).most_common(30))
    spans = [
        span for pair in zip(raw, redacted, strict=True) if pair[0] != pair[1] for span in removed(*pair)
    ]
    personal = re.compile("|".join(f"(?:{pattern})" for pattern in truth.values()).replace(r"(?=_\d)", ""))
    other = [span for span in spans if not personal.search(span)]
    needless = Counter(span for span in other if span not in cities)
    print(f"  missed {missed} of {present}; of {len(spans)} removals, {len(other) - needless.total()} were")
    print(f"  a customer's city, and {needless.total()} were nothing in the truth")
    if show:
        print("   ", needless.most_common(40))
    return missed / present, needless.total() / len(spans)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jev")
    parser.add_argument("shared", type=Path)
    parser.add_argument(
        "--show", action="store_true", help="list the missed and the needlessly removed values"
    )
    args = parser.parse_args()
    tau = sorted(args.shared.glob("tau/*.jsonl.gz"))
    print("tau-bench")
    shares = [*measure(args.jev, tau, *tau_truth(tau), args.show)]
    print("captured traces")
    planted = {"e-mail": EMAIL, "phone": r"\+1 202 555 0143"}
    shares += measure(args.jev, sorted(args.shared.glob("traces/*/*.pb")), planted, set(), args.show)
    if max(shares) > 0.02:
        sys.exit("more than 2% of the values were missed, or of the removals were needless")


if __name__ == "__main__":
    main()

"""Score an agent's traces with Jev, and assert on the verdicts.

>>> from jev import run_eval
>>> run_eval(trace_path="trace.json").assert_passed()  # doctest: +SKIP
"""

from jev._binary import JevError, find_binary
from jev._evaluate import run_eval
from jev._verdicts import Check, Verdict, Verdicts

__all__ = ["Check", "JevError", "Verdict", "Verdicts", "find_binary", "run_eval"]

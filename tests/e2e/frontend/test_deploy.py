"""A small run of the deploy benchmark, which fails if an answer is lost or differs."""

import sys
from pathlib import Path


def test_a_rolling_restart_loses_no_answer(run):
    options = ["--answers", "6", "--step", "0.5", "--rolling-only"]
    printed = run(
        sys.executable, "-m", "benchmarks.deploy", *options, cwd=Path(__file__).parents[3]
    )
    assert "Answers completed: 6 of 6" in printed
    assert "Clients that ended with what history holds: 6 of 6" in printed

#!/usr/bin/env python3
"""Times `stackcheck fix`, and counts what it downloads to rule a release out.

FOLDER is the one that tests/corpus/run.py has filled, from both of its files of cases. It needs uv,
the network and an idle machine.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmark import once, warm


def bytes_of_previews(command: list[object], cache: Path) -> Counter[str]:
    """For each wheel of which only ranges were read. The trace has a line for each range."""
    words = ["env", f"STACKCHECK_CACHE_DIR={cache}", *map(str, command), "-vv"]
    trace = subprocess.run(words, capture_output=True, text=True).stderr
    totals: Counter[str] = Counter()
    for url, size in re.findall(r"^range url=(\S+) bytes=(\d+)", trace, re.MULTILINE):
        totals[url] += int(size)
    return totals


def main() -> int:
    built = Path(__file__).resolve().parents[1] / "target/release/stackcheck"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stackcheck", type=Path, default=built)
    options = parser.parse_args()
    fix = [options.stackcheck, "fix", options.folder / "sgl-kernel-on-torch-2-10", "--no-host"]
    with tempfile.TemporaryDirectory() as scratch:
        cache = {"STACKCHECK_CACHE_DIR": scratch}
        cold, again = once(fix, cache), warm(fix, 9, cache)
        previews = bytes_of_previews([*fix, "--keep", "torch"], Path(scratch, "other"))
        old = [options.stackcheck, "fix", options.folder / "diffusers-on-newer-hub", "--no-host"]
        bisected = bytes_of_previews(old, Path(scratch, "python")).total() / 1e6
        python = warm(old, 9, {"STACKCHECK_CACHE_DIR": f"{scratch}/python"})
    most = max(previews.values()) / 2**20
    print(f"a cold plan: {cold.seconds:.1f} s")
    rows = [
        ("a warm plan, under 2 s", f"{again.seconds:.2f} s", again.seconds < 2),
        ("a release ruled out, at most 2 MiB", f"{most:.1f} MiB, of {len(previews)}", most <= 2),
        ("a warm plan for a name, under 3 s", f"{python.seconds:.2f} s", python.seconds < 3),
        ("its search, under 50 MB", f"{bisected:.1f} MB", bisected < 50),
    ]
    for goal, figure, met in rows:
        print(f"{'met   ' if met else 'MISSED'}  {goal:40}{figure}")
    return int(not all(met for _, _, met in rows))


if __name__ == "__main__":
    sys.exit(main())

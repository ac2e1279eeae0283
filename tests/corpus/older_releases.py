#!/usr/bin/env python3
"""Installs popular packages at seeded older releases, with today's dependencies, and imports each.

The real interpreter judges the verdict of `env --entry`. Needs root, uv and about 25 GB in FOLDER.
The environments and the interpreter's answers are kept there, so that a second run is quick.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from environments import Case, Environment

REPOSITORY = Path(__file__).resolve().parents[2]
YEARS = ("2022", "2023", "2024", "2025")
TIMEOUT_SECONDS = 60


def packages() -> list[tuple[str, str]]:
    """Returns each package's name with the module to import."""
    lines = Path(__file__).with_name("popular.txt").read_text().splitlines()
    return [(line.split()[0], line.split()[-1]) for line in lines if not line.startswith("#")]


def older_release(name: str, seed: int) -> str | None:
    """Picks a year, and then a final release of it that has a wheel for CPython 3.11."""
    headers = {"Accept": "application/vnd.pypi.simple.v1+json"}
    request = urllib.request.Request(f"https://pypi.org/simple/{name}/", headers=headers)
    with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        files = json.load(response)["files"]
    by_year: dict[str, set[str]] = {}
    for file in files:
        filename, year = file["filename"], file.get("upload-time", "")[:4]
        is_for_python = any(tag in filename for tag in ("py3-none", "cp311", "abi3"))
        is_for_system = filename.endswith(("-any.whl", "x86_64.whl")) and "macosx" not in filename
        if year in YEARS and is_for_python and is_for_system and not file.get("yanked"):
            version = filename.split("-")[1]
            if version.replace(".", "").isdigit():
                by_year.setdefault(year, set()).add(version)
    if not by_year:
        return None
    chance = random.Random(f"{name} {seed}")
    return chance.choice(sorted(by_year[chance.choice(sorted(by_year))]))


def real_error(env: Environment, driver: Path) -> str:
    """Returns the last line of the import's traceback, or nothing if the import works."""
    answer = env.folder / "error.txt"
    if not answer.exists():
        done = env.trigger(driver)
        last = done.stderr.strip().splitlines()[-1:] or [f"exit {done.returncode}"]
        answer.write_text(last[0] if done.returncode else "")
    return answer.read_text()


def compare(name: str, module: str, arguments: argparse.Namespace) -> str:
    version = older_release(name, arguments.seed)
    flags = f"--no-host --entry {module}"
    case = Case(name, f"import {module}", install=[f"{name}=={version}"], flags=flags)
    env = Environment(case, arguments.folder / f"{name}-{version}")
    try:
        env.build()
    except subprocess.CalledProcessError:
        print(f"not installed: {name} {version}", flush=True)
        return "not installed"
    error = real_error(env, arguments.driver)
    try:
        findings = env.check(arguments.stackcheck)["findings"]
    except RuntimeError as refusal:
        findings = [{"severity": "error", "message": str(refusal).strip()}]
    predicted = [finding["message"] for finding in findings if finding["severity"] == "error"]
    result = {
        (True, True): "caught",
        (True, False): "missed",
        (False, True): "false error",
        (False, False): "passed",
    }[bool(error), bool(predicted)]
    print(f"{result}: {name} {version} | {error[:150]} | {predicted[:1]}", flush=True)
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the environments are kept")
    parser.add_argument("seed", type=int)
    parser.add_argument("--driver", type=Path, required=True, help="a folder with a libcuda.so.1")
    parser.add_argument("--stackcheck", type=Path, default=REPOSITORY / "target/release/stackcheck")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = Counter(pool.map(lambda entry: compare(*entry, arguments), packages()))
    print(", ".join(f"{result} {count}" for result, count in sorted(results.items())))
    return int(results["false error"] > 0)


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Holds `env` and `fix` against the real interpreter on old repositories, one at a time.

CLONES has a git clone of each repository in the list, named as on GitHub without the owner. Its
requirements are installed as they resolve today, without their own indexes and URLs. The main
script is cut after its last import, and run with no network. If that fails, it is run again after
`fix --apply`, and in a baseline: an environment made with `--exclude-newer` alone.
"""

from __future__ import annotations

import argparse
import ast
import re
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from environments import Case, Environment, call

REPOSITORY = Path(__file__).resolve().parents[2]
PYTHON = "3.10"
LEAST_FREE_BYTES = 14 << 30
OUTSIDE_SOURCE = re.compile(r"^\s*(-[^r]|[^#]*://).*", re.MULTILINE)


@dataclass
class Result:
    imports: bool
    is_verdict_right: bool
    imports_after_plan: bool = False
    imports_in_baseline: bool = False
    plan_seconds: float | None = None


def check_out(clone: Path, commit: str, script: str, folder: Path) -> Path:
    """Returns the copy of the script that has only its imports."""
    call("git", "clone", "-q", "--shared", "--no-checkout", clone, folder)
    call("git", "-C", folder, "checkout", "-q", "--detach", commit)
    for file in folder.glob("requirements*.txt"):
        lines = (OUTSIDE_SOURCE.sub("", line) for line in file.read_text().splitlines())
        file.write_text("".join(re.sub(r"\+cu\d+", "", line) + "\n" for line in lines))
    source = (folder / script).read_text()
    imports = [it for it in ast.parse(source).body if isinstance(it, ast.Import | ast.ImportFrom)]
    cut = (folder / script).with_name("only_imports.py")
    cut.write_text("\n".join(source.splitlines()[: imports[-1].end_lineno]) + "\n")
    return cut


def install(env: Environment, *options: str) -> bool:
    shutil.rmtree(env.folder, ignore_errors=True)
    call(
        "uv", "-q", "venv", "--no-project", "--no-python-downloads", "--python", PYTHON, env.folder
    )
    command = ["uv", "-q", "pip", "install", "--no-config", "--python", env.python, *options]
    done = env.run(*command, "-r", "requirements.txt")
    if done.returncode != 0:
        print("    not installed:", *options, " ".join(done.stderr.split())[:300])
    return done.returncode == 0


def imports(env: Environment, driver: Path, label: str) -> bool:
    done = env.trigger(driver)
    said = [line for line in done.stderr.splitlines() if re.match(r"[\w.]*Error\b", line)]
    print(f"    {label}:", "imports" if done.returncode == 0 else (said or ["fails"])[-1][:250])
    return done.returncode == 0


def measure(script: Path, options: argparse.Namespace) -> Result | None:
    """Runs in the repository's folder. Returns None if its requirements cannot be installed."""
    trigger = (
        f"import runpy, sys; sys.path[0] = {str(script.parent)!r}\n"
        f"runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    # Scripts in a subfolder are meant to be run with `-m`, or after `pip install -e .`.
    variables = {} if script.parent == Path.cwd() else {"PYTHONPATH": str(Path.cwd())}
    case = Case("", trigger, variables=variables, flags=f"--no-host --entry {script}")
    env = Environment(case, Path.cwd() / ".venv")
    if not install(env):
        return None
    works = imports(env, options.driver, "as it is")
    findings = env.check(options.stackcheck)["findings"]
    errors = [it["message"] for it in findings if it["severity"] == "error"]
    print("    env:", "; ".join(errors) or "passes")
    result = Result(works, is_verdict_right=works != bool(errors))
    if works:
        return result
    if errors:
        start = time.perf_counter()
        try:
            plan = env.fix(options.stackcheck, "--apply", "--yes")["plan"]
            moves = (
                f"{it['package']} {it['to']}" for it in plan["changes"] if not it["is_implied"]
            )
            print("    plan:", ", ".join(moves), *(it["message"] for it in plan["remaining"]))
        except RuntimeError as refusal:
            print("    refused:", " ".join(str(refusal).split())[:300])
        result.plan_seconds = time.perf_counter() - start
        result.imports_after_plan = imports(
            env, options.driver, f"after {result.plan_seconds:.0f} s"
        )
    log = ["git", "log", "-1", "--format=%cI", "--", "requirements.txt"]
    if install(env, "--exclude-newer", subprocess.check_output(log, text=True).strip()):
        result.imports_in_baseline = imports(env, options.driver, "baseline")
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where each repository is installed")
    parser.add_argument("clones", type=Path)
    parser.add_argument("names", nargs="*", help="only these repositories")
    parser.add_argument("--list", type=Path, default=Path(__file__).with_name("repositories.txt"))
    parser.add_argument("--driver", type=Path, required=True, help="a folder with libcuda.so.1")
    parser.add_argument("--stackcheck", type=Path, default=REPOSITORY / "target/release/stackcheck")
    options = parser.parse_intermixed_args()
    options.driver, options.stackcheck = options.driver.resolve(), options.stackcheck.resolve()
    options.folder.mkdir(parents=True, exist_ok=True)

    rows = [line.split() for line in options.list.read_text().splitlines() if line[0] != "#"]
    results = []
    for name, commit, script in ((name.split("/")[1], *rest) for name, *rest in rows):
        if options.names and name not in options.names:
            continue
        if shutil.disk_usage(options.folder).free < LEAST_FREE_BYTES:
            call("uv", "-q", "cache", "clean")
        print(name)
        folder = options.folder.resolve() / name
        shutil.rmtree(folder, ignore_errors=True)
        cut = check_out(options.clones / name, commit, script, folder)
        with chdir(folder):
            results.append(measure(cut, options))
        shutil.rmtree(folder)
        print("   ", results[-1], flush=True)

    installed = [it for it in results if it is not None]
    broken = [it for it in installed if not it.imports]
    times = [it.plan_seconds for it in broken if it.plan_seconds is not None]
    print(f"installed: {len(installed)} of {len(results)}, broken: {len(broken)}")
    print(f"verdicts right: {sum(it.is_verdict_right for it in installed)}")
    print(f"import after the plan: {sum(it.imports_after_plan for it in broken)}")
    print(f"import in the baseline: {sum(it.imports_in_baseline for it in broken)}")
    print(f"median time of fix --apply: {statistics.median(times or [0]):.0f} s")
    return 0


if __name__ == "__main__":
    sys.exit(main())

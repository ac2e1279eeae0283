#!/usr/bin/env python3
"""Times stackcheck beside its peers on the real-wheel corpus, and holds each figure to its goal.

FOLDER is the one that tests/corpus/run.py has filled. Run it on an idle machine.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SITE = "lib/python3.11/site-packages"
SERVER = "vllm.entrypoints.openai.api_server"
TARGET = ["--gpu", "sm_90", "--driver", "580.95.05"]


@dataclass
class Cost:
    seconds: float
    resident_mb: float
    read_mb: float
    cpu_seconds: float


def once(command: list[object], variables: dict[str, str] | None = None) -> Cost:
    words, quiet = [str(word) for word in command], subprocess.DEVNULL
    start = time.perf_counter()
    child = subprocess.Popen(
        words, stdout=quiet, stderr=quiet, env={**os.environ, **(variables or {})}
    )
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    # xargs gives 123 when ldd complains, and stackcheck 1 when it finds a fault.
    if child.returncode not in (0, 1, 123):
        raise SystemExit(f"exit {child.returncode}: {' '.join(words)}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(seconds, usage.ru_maxrss / 1024, usage.ru_inblock * 512 / 2**20, cpu_seconds)


def warm(command: list[object], runs: int, variables: dict[str, str] | None = None) -> Cost:
    """The median time and the greatest memory, after one run that fills the cache."""
    costs = [once(command, variables) for _ in range(runs + 1)][1:]
    seconds = statistics.median(cost.seconds for cost in costs)
    cpu_seconds = statistics.median(cost.cpu_seconds for cost in costs)
    return Cost(seconds, max(cost.resident_mb for cost in costs), 0, cpu_seconds)


def bare_read(command: list[object], site: Path, scratch: Path) -> float:
    """The CPU time of listing `site`, and of reading the bytes that `command` reads."""
    once(["strace", "-ff", "-y", "-s0", "-e", "pread64", "-o", scratch / "trace", *command])
    trace = "".join(file.read_text() for file in scratch.glob("trace.*"))
    reads: dict[str, list[tuple[int, int]]] = {}
    for path, offset, size in re.findall(
        r"^pread64\(\d+<(.*)>, .*, (\d+)\) += (\d+)$", trace, re.M
    ):
        reads.setdefault(path, []).append((int(size), int(offset)))

    def replay() -> float:
        start = time.process_time()
        for path, pieces in reads.items():
            with open(path, "rb", buffering=0) as file:
                for size, offset in pieces:
                    os.pread(file.fileno(), size, offset)
        return time.process_time() - start

    listing = warm(["find", site, "-name", "__pycache__", "-prune", "-o", "-name", "*.so"], 5)
    return listing.cpu_seconds + statistics.median(replay() for _ in range(5))


def evict(folder: Path) -> float:
    """Drops a folder's files from the page cache, and gives their size in MB."""
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return sum(path.stat().st_size for path in files) / 2**20


def many_packages(site: Path, module: Path, count: int) -> Path:
    """Real copies, since hard links to one file would be read once."""
    for number in range(count):
        name, metadata = f"p{number}", site / f"p{number}-1.dist-info"
        for folder in (site / name, metadata):
            folder.mkdir(parents=True)
        (site / name / "__init__.py").write_text("x = 1\n")
        files = [f"{name}/{folder}{module.name}" for folder in ("a", "b", "c")]
        for file in files:
            shutil.copy(module, site / file)
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1\nRequires-Dist: p0>=1\n")
        (metadata / "RECORD").write_text("".join(f"{file},,\n" for file in files))
    return site


def unbound_objects(site: Path, count: int) -> Path:
    """One package whose modules each import a function of their own, which nothing defines."""
    package, metadata = site / "many", site / "many-1.dist-info"
    for folder in (package, metadata):
        folder.mkdir(parents=True)
    code = b"void gone_000000(void); void *wanted = gone_000000;"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", site / "model"], input=code, check=True)
    model, names = (site / "model").read_bytes(), [f"m{n:06}" for n in range(count)]
    files = [f"many/{name}.cpython-311-x86_64-linux-gnu.so" for name in names]
    for number, file in enumerate(files):
        (site / file).write_bytes(model.replace(b"gone_000000", b"gone_%06d" % number))
    (package / "__init__.py").write_text("".join(f"from . import {it}\n" for it in names[::2]))
    (metadata / "METADATA").write_text("Name: many\nVersion: 1\n")
    (metadata / "RECORD").write_text("".join(f"{file},,\n" for file in files))
    return site


def entry_point(stackcheck: Path, vllm: Path, scratch: Path) -> tuple[Cost, Cost, Cost]:
    """The costs of `--entry` with an empty cache and a full one, and of the real import."""
    command: list[object] = [stackcheck, "env", vllm, "--no-host", "--entry", SERVER]
    caches = [{"STACKCHECK_CACHE_DIR": str(scratch / f"cache-{run}")} for run in range(5)]
    empty = sorted((once(command, cache) for cache in caches), key=lambda cost: cost.seconds)[2]
    bytecode = {"PYTHONPYCACHEPREFIX": str(scratch / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    # Some imports call home.
    real: list[object] = ["unshare", "-rn", vllm / "bin/python", "-c", f"import {SERVER}"]
    return empty, warm(command, 9, caches[0]), warm(real, 3, bytecode)


def measure(stackcheck: Path, corpus: Path, scratch: Path) -> list[tuple[str, str, bool]]:
    vllm, broken = corpus / "vllm", corpus / "sgl-kernel-on-torch-2-10"
    on_vllm: list[object] = [stackcheck, "env", vllm, *TARGET]
    report = json.loads(subprocess.check_output([*map(str, on_vllm), "--format", "json"]))
    objects = scratch / "objects"
    objects.write_text("\n".join(entry["path"] for entry in report["facts"]["objects"]))
    folders = [vllm / SITE / "torch/lib", *(vllm / SITE).glob("nvidia/*/lib")]
    path = {"LD_LIBRARY_PATH": ":".join(map(str, folders))}
    ldd = warm(["xargs", "-a", objects, "-d", "\n", "-P2", "-n1", "ldd", "-r"], 3, path)
    env, bare = warm(on_vllm, 15), bare_read(on_vllm, vllm / SITE, scratch)

    bytecode = {"PYTHONPYCACHEPREFIX": str(scratch / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    torch = warm([broken / "bin/python", "-c", "import torch"], 3, bytecode)
    explained = warm([stackcheck, "env", broken, "--no-host"], 15)
    ops, provider = (
        broken / SITE / "sgl_kernel/sm90/common_ops.abi3.so",
        broken / SITE / "torch/lib",
    )
    abi = warm([stackcheck, "abi", ops, provider], 15)
    wheel = next((corpus / "wheels").glob("sgl_kernel-*.whl"))
    on_wheel, unzip = warm([stackcheck, "abi", wheel, provider], 2), once(["unzip", "-tq", wheel])

    module = next((vllm / SITE).glob("numpy/random/_sfc64.*.so"))
    sites = [many_packages(scratch / str(n) / "site-packages", module, n) for n in (200, 2000)]
    few, many = (warm([stackcheck, "env", site, *TARGET], 5) for site in sites)
    growth = many.seconds / few.seconds, many.resident_mb / few.resident_mb
    sites = [
        unbound_objects(scratch / f"u{n}" / "site-packages", n) for n in (200, 500, 1000, 2000)
    ]
    unbound = [warm([stackcheck, "env", site, *TARGET], 5).seconds for site in sites]
    empty, full, real = entry_point(stackcheck, vllm, scratch)
    pip_check = warm(["uv", "pip", "check", "--python", vllm / "bin/python"], 15)
    size, cold = evict(vllm), once(on_vllm)

    def against(what: str, ours: Cost, peer: Cost, goal: int) -> tuple[str, str, bool]:
        ratio = peer.seconds / ours.seconds
        return what, f"{ours.seconds:.3f} s, {peer.seconds:.2f} s: {ratio:.1f} times", ratio >= goal

    return [
        against("env on vllm, 40 times faster than ldd -r", env, ldd, 40),
        ("env on vllm, under 60 MB", f"{env.resident_mb:.0f} MB", env.resident_mb < 60),
        against("--entry with an empty cache, 8 times faster than import", empty, real, 8),
        ("the same, under 150 MB", f"{empty.resident_mb:.0f} MB", empty.resident_mb < 150),
        against("--entry with a full cache, 25 times faster than import", full, real, 25),
        (
            "the CPU time of env on vllm, and a bare read's",
            f"{env.cpu_seconds:.3f} s, {bare:.3f} s",
            True,
        ),
        ("uv pip check on vllm, for comparison", f"{pip_check.seconds:.3f} s", True),
        against("env with a fix, 15 times faster than import torch", explained, torch, 15),
        ("abi on one library, under 50 ms", f"{abi.seconds * 1000:.0f} ms", abi.seconds < 0.05),
        against("abi on a wheel, no slower than unzip -t", on_wheel, unzip, 1),
        (
            "a cold env reads under 5%",
            f"{cold.read_mb:.0f} of {size:.0f} MB: {cold.read_mb / size:.1%}",
            0 < cold.read_mb < 0.05 * size,
        ),
        (
            "10 times the packages, at most 12 times the cost",
            f"time {growth[0]:.1f} times, memory {growth[1]:.1f} times",
            max(growth) <= 12,
        ),
        (
            "10 times the unbound objects, at most 15 times the time",
            ", ".join(f"{seconds:.3f} s" for seconds in unbound),
            unbound[-1] <= 15 * unbound[0],
        ),
    ]


def main() -> int:
    built = Path(__file__).resolve().parents[1] / "target/release/stackcheck"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stackcheck", type=Path, default=built)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["STACKCHECK_CACHE_DIR"] = f"{scratch}/cache"
        rows = measure(options.stackcheck.resolve(), options.folder.resolve(), Path(scratch))
    for goal, figure, met in rows:
        print(f"{'met   ' if met else 'MISSED'}  {goal:58}{figure}")
    return int(not all(met for _, _, met in rows))


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Times `stackcheck lock`, warm and cold, and holds each figure to its goal.

FOLDER needs about 15 GB for a moment. It needs uv and the network. Run it on an idle machine.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from benchmark import TARGET, once, warm

SGL_KERNEL = ["torch==2.10.0", "sgl-kernel==0.3.21"]
VLLM = ["vllm==0.16.0", "bitsandbytes==0.49.1", "xformers==0.0.33.post2"]


def locked(folder: Path, requirements: list[str]) -> Path:
    folder.mkdir()
    command = ["uv", "pip", "compile", "-q", "-", "--python-version", "3.11", "--no-build"]
    text = "\n".join(requirements)
    subprocess.run([*command, "-o", folder / "pylock.toml"], input=text, text=True, check=True)
    return folder / "pylock.toml"


def downloaded_gb(command: list[object], lock: Path) -> float:
    """With an empty cache. The trace names each download, and the lock has its size."""
    cache = f"STACKCHECK_CACHE_DIR={lock.parent / 'traced'}"
    words = ["env", cache, *map(str, command), "-vv"]
    trace = subprocess.run(words, capture_output=True, text=True).stderr
    urls = set(re.findall(r"^download url=(\S+)", trace, re.MULTILINE))
    packages = tomllib.loads(lock.read_text())["packages"]
    sizes: dict[str, int] = {it["url"]: it["size"] for one in packages for it in one["wheels"]}
    return sum(sizes[url] for url in urls) / 1e9


def measure(stackcheck: Path, scratch: Path) -> list[tuple[str, str, bool]]:
    small, large = locked(scratch / "sgl", SGL_KERNEL), locked(scratch / "vllm", VLLM)

    def check(lock: Path) -> list[object]:
        return [stackcheck, "lock", lock, "--python", "3.11", *TARGET]

    small_gb, large_gb = (downloaded_gb(check(lock), lock) for lock in (small, large))
    cache = {"STACKCHECK_CACHE_DIR": str(scratch / "cache")}
    cold = once(check(large), cache)
    again = warm([*check(large), "--offline"], 9, cache)

    venv, uv_cache = scratch / "venv", {"UV_CACHE_DIR": str(scratch / "uv")}
    subprocess.run(["uv", "venv", "-q", "--python", "3.11", venv], check=True)
    install = once(["uv", "pip", "install", "--python", venv, "-r", large], uv_cache)
    return [
        ("warm vLLM, under 1 s", f"{again.seconds:.2f} s", again.seconds < 1),
        ("warm vLLM, under 150 MB", f"{again.resident_mb:.0f} MB", again.resident_mb < 150),
        ("cold sgl-kernel, at most 0.7 GB downloaded", f"{small_gb:.2f} GB", 0 < small_gb <= 0.7),
        ("cold vLLM, at most 1.6 GB downloaded", f"{large_gb:.2f} GB", 0 < large_gb <= 1.6),
        (
            "cold vLLM, faster than uv pip install",
            f"{cold.seconds:.1f} s and {cold.resident_mb:.0f} MB, {install.seconds:.1f} s",
            cold.seconds < install.seconds,
        ),
    ]


def main() -> int:
    built = Path(__file__).resolve().parents[1] / "target/release/stackcheck"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stackcheck", type=Path, default=built)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder.resolve()) as scratch:
        rows = measure(options.stackcheck.resolve(), Path(scratch))
    for goal, figure, met in rows:
        print(f"{'met   ' if met else 'MISSED'}  {goal:52}{figure}")
    return int(not all(met for _, _, met in rows))


if __name__ == "__main__":
    sys.exit(main())

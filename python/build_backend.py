"""maturin packs a module or a command, never both. This stages the command as wheel data first."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin

SCRIPTS = Path("stackcheck.data/scripts")
# Tests build for speed, and everyone else gets a release.
PROFILE = os.environ.get("STACKCHECK_PROFILE", "release")

# maturin refuses to start without its data folder.
SCRIPTS.mkdir(parents=True, exist_ok=True)

build_sdist = maturin.build_sdist
prepare_metadata_for_build_wheel = maturin.prepare_metadata_for_build_wheel


def stage_command() -> None:
    if shutil.which("cargo") is None:
        raise SystemExit("building stackcheck from source needs Rust: install it, or use a wheel")
    build = ["cargo", "build", "--locked", "--bin", "stackcheck", "--profile", PROFILE]
    output = subprocess.check_output([*build, "--message-format", "json-render-diagnostics"])
    built = [json.loads(line).get("executable") for line in output.splitlines()]
    shutil.copy(next(filter(None, built)), SCRIPTS)


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    stage_command()
    settings = {"maturin.build-args": f"--profile {PROFILE}", **(config_settings or {})}
    name: str = maturin.build_wheel(wheel_directory, settings, metadata_directory)
    return name

"""Finds the native command that was installed with this module."""

from __future__ import annotations

import shutil
from pathlib import Path


def find_command() -> str | None:
    site = Path(__file__).absolute().parent.parent
    # `--target` puts it in SITE/bin. A prefix, a venv and the user's site put it three levels up.
    folders = [site / "bin", site.parent.parent.parent / "bin"]
    return shutil.which("stackcheck", path=":".join(map(str, folders))) or shutil.which(
        "stackcheck"
    )

#!/usr/bin/env python3
"""Times each command on generated stacks of a usual size and of ten times that, sound and broken.

In a broken stack every module imports a function of its own, which nothing defines. `fix` gets one
such package, whose next release is sound. Needs cc, uv and Python 3.11. Run it on an idle machine.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from benchmark import SITE, warm

SIZES = (200, 2000)
MOST_GROWTH = 15

Arguments = list[object]


@cache
def compiled(code: str, *flags: str) -> bytes:
    with tempfile.NamedTemporaryFile() as output:
        subprocess.run(
            ["cc", "-xc", "-", *flags, "-o", output.name], input=code.encode(), check=True
        )
        return Path(output.name).read_bytes()


def library(number: int, is_broken: bool) -> bytes:
    code = "void gone_000000(void); void *wanted = gone_000000;" if is_broken else "int sound;"
    return compiled(code, "-shared").replace(b"gone_000000", b"gone_%06d" % number)


def package(number: int, version: int, is_broken: bool) -> dict[str, bytes]:
    name = f"p{number}"
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": b"from . import ops\n",
        f"{name}/ops.cpython-311-x86_64-linux-gnu.so": library(number, is_broken),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
    }
    return {**files, f"{info}/RECORD": "".join(f"{file},,\n" for file in files).encode()}


def write(folder: Path, files: dict[str, bytes]) -> None:
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)


def wheel(folder: Path, number: int, version: int, is_broken: bool) -> Path:
    path = folder / f"p{number}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in package(number, version, is_broken).items():
            archive.writestr(name, contents)
    return path


def env(folder: Path, count: int, is_broken: bool) -> Arguments:
    for number in range(count):
        write(folder / SITE, package(number, 1, is_broken))
    return ["env", folder / SITE, "--no-host"]


def lock(folder: Path, count: int, is_broken: bool) -> Arguments:
    text = 'lock-version = "1.0"\ncreated-by = "benchmark"\n'
    for number in range(count):
        path = wheel(folder, number, 1, is_broken)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        text += f'[[packages]]\nname = "p{number}"\nversion = "1"\n'
        text += f'wheels = [{{ path = "{path.name}", hashes.sha256 = "{digest}" }}]\n'
    (folder / "pylock.toml").write_text(text)
    return ["lock", folder, "--python", "3.11", "--offline"]


def fix(folder: Path, count: int, is_broken: bool) -> Arguments:
    for number in range(count):
        wheel(folder, number, 1, is_broken and number == 0)
    wheel(folder, 0, 2, False)
    pins = folder / "requirements.txt"
    pins.write_text("".join(f"p{number}==1\n" for number in range(count)))
    return ["fix", pins, "--python", "3.11", "--offline", "--find-links", folder]


def project(folder: Path, count: int, is_broken: bool) -> Arguments:
    """One package, and ten times `count` dependencies that are for another system."""
    wheel(folder, 0, 1, is_broken)
    others = "".join(f"\"q{n}>=1; os_name == 'nt'\",\n" for n in range(10 * count))
    text = f'[project]\nname = "app"\nversion = "1"\ndependencies = [\n{others}"p0"]\n'
    (folder / "pyproject.toml").write_text(text)
    return ["lock", folder, "--python", "3.11", "--offline", "--find-links", folder]


def program(folder: Path, count: int, is_broken: bool) -> Arguments:
    main = compiled('void *dlopen(); int main() { dlopen("libapp-cuda.so", 2); }')
    plug_ins = {f"lib/app/libapp-cuda-{n}.so": library(n, is_broken) for n in range(count)}
    write(folder, {"bin/app": main, **plug_ins})
    (folder / "bin/app").chmod(0o755)
    return ["program", folder / "bin/app", "--no-host"]


def image(folder: Path, count: int, is_broken: bool) -> Arguments:
    venv = folder / "opt/venv"
    env(venv, count, is_broken)
    python = compiled("void _start() {}", "-nostdlib", "-static")
    write(venv, {"bin/python": python, "pyvenv.cfg": b"home = /usr/bin\nversion = 3.11.7\n"})
    (venv / "bin/python").chmod(0o755)
    with tarfile.open(folder / "layer", "w:gz") as layer:
        layer.add(folder / "opt", "opt")
    documents = {
        "manifest.json": [{"Config": "config", "Layers": ["layer"]}],
        "config": {"os": "linux", "architecture": "amd64"},
    }
    write(folder, {name: json.dumps(it).encode() for name, it in documents.items()})
    with tarfile.open(folder / "image.tar", "w") as archive:
        for name in [*documents, "layer"]:
            archive.add(folder / name, name)
    return ["image", folder / "image.tar"]


def seconds(
    stackcheck: Path, build: Callable[[Path, int, bool], Arguments], count: int, is_broken: bool
) -> float:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache_folder:
        command = [stackcheck, *build(Path(folder), count, is_broken)]
        variables = {"STACKCHECK_CACHE_DIR": cache_folder}
        words = [*map(str, command), "--format", "json"]
        done = subprocess.run(words, capture_output=True, env=os.environ | variables, check=False)
        # A run that misjudges its input has not done the work that is to be timed.
        if done.returncode != int(is_broken):
            raise SystemExit(f"{build.__name__}: {(done.stderr or done.stdout)[:2000].decode()}")
        return warm(command, 3, variables).seconds


def main() -> int:
    built = Path(__file__).resolve().parents[1] / "target/release/stackcheck"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stackcheck", type=Path, default=built)
    stackcheck, status = parser.parse_args().stackcheck.resolve(), 0
    for build in (env, lock, fix, project, program, image):
        for is_broken in (False, True):
            few, many = (seconds(stackcheck, build, count, is_broken) for count in SIZES)
            is_met, state = many <= MOST_GROWTH * few, "broken" if is_broken else "sound"
            figure = f"{few:.3f} s, {many:.3f} s: {many / few:.1f} times"
            print(
                f"{'met   ' if is_met else 'MISSED'}  {build.__name__:8}{state:8}{figure}",
                flush=True,
            )
            status |= not is_met
    return status


if __name__ == "__main__":
    sys.exit(main())

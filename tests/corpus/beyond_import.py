#!/usr/bin/env python3
"""Holds `program`, `process` and the checks of run-time compilers against the real things.

Needs root, for private mount namespaces, with uv, micromamba, g++ and about 20 GB in FOLDER.
"""

from __future__ import annotations

import argparse
import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from environments import INHERITED, PRIVATE_DEV, Case, Environment, call

REPOSITORY = Path(__file__).resolve().parents[2]
CASES = {
    "llama": Case("llama", "", conda=["llama.cpp=*=cuda*"]),
    "gmx": Case("gmx", "", conda=["gromacs=*=nompi_cuda*"]),
    "gcc15": Case("gcc15", "", conda=["gcc=15", "gxx=15"]),
    "triton": Case("triton", "", install=["triton==3.2.0", "setuptools"]),
    "nvcc13": Case("nvcc13", "", install=["nvidia-cuda-nvcc==13.0.88"]),
    "torch29": Case("torch29", "", install=["torch==2.9.1", "ninja", "setuptools", "numpy"]),
    "torch210": Case("torch210", "", install=["torch==2.10.0"]),
}
# torch 2.10 changed the fourth parameter.
CHECK = """
namespace c10::cuda {
void c10_cuda_check_implementation(int, const char*, const char*, int, bool);
}
#include <torch/library.h>
auto keep = c10::cuda::c10_cuda_check_implementation;
"""
TRITON = "from triton.backends.nvidia.driver import CudaUtils; CudaUtils()"


@dataclass
class Bench:
    folder: Path
    stackcheck: Path
    driver: Path
    wrong: int = 0

    def environment(self, name: str) -> Environment:
        environment = Environment(CASES[name], self.folder / name)
        environment.build()
        return environment

    def scratch(self, name: str) -> Path:
        folder = self.folder / "scratch" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def shell(self, script: str) -> subprocess.CompletedProcess[str]:
        command = ["unshare", "-mn", "sh", "-c", PRIVATE_DEV, "sh", "bash", "-ec", script]
        variables = INHERITED | {"LD_LIBRARY_PATH": str(self.driver)}
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def judge(
        self, name: str, arguments: str, real: str, code: str | None, setup: str = ":"
    ) -> None:
        """`code` is the finding that is expected if, and only if, the `real` command fails."""
        output = self.shell(f"{setup}; {self.stackcheck} {arguments} --format json").stdout
        findings = [it for it in json.loads(output)["findings"] if it["severity"] != "note"]
        codes = [it["code"] for it in findings if it["code"] != "no-driver"]
        done = self.shell(f"{setup}; {real}")
        is_right = (
            code in codes and done.returncode != 0 if code else not codes and not done.returncode
        )
        self.note(name, is_right, f"{codes}; exit {done.returncode} {done.stderr.strip()[-90:]!r}")

    def note(self, name: str, is_right: bool, seen: str) -> None:
        self.wrong += not is_right
        print("ok   " if is_right else "WRONG", f"{name}: {seen}", flush=True)


def program(bench: Bench, prefix: Path, run: str, library: str, stand_in: Path) -> None:
    """`run` is the command under `prefix`, and `stand_in` another build of the `library` there."""
    name = run.split()[0]
    copy = bench.scratch("program") / "copy"
    call("cp", "-al", prefix, copy)
    check, real = f"program {copy / name} --no-host", f"LD_BIND_NOW=1 {copy}/{run}"
    bench.judge(f"{name}, whole", f"{check} --gpu h100 --driver 580.95.05", real, None)
    on_old_driver = bench.shell(f"{bench.stackcheck} {check} --driver 470.82.01").stdout
    bench.note(
        f"{name}, driver 470", "error[driver-too-old]" in on_old_driver, "by NVIDIA's table alone"
    )
    for file in copy.glob(f"**/{library}*"):
        file.unlink()
    bench.judge(f"{name}, no {library}", check, real, "missing-library")
    (copy / "lib" / library).symlink_to(stand_in)
    done = bench.shell(real)
    is_caught = bench.shell(f"{bench.stackcheck} {check}").returncode == 1
    bench.note(
        f"{name}, another {library}", is_caught and done.returncode != 0, done.stderr[-90:].strip()
    )


def programs(bench: Bench) -> None:
    old, new = (bench.environment(name).site for name in ("torch29", "torch210"))
    other = old / "nvidia/curand/lib/libcurand.so.10"
    program(
        bench,
        bench.environment("llama").folder,
        "bin/llama-server --version",
        "libcublas.so.12",
        other,
    )
    program(
        bench, bench.environment("gmx").folder, "bin.SSE2/gmx --version", "libcufft.so.11", other
    )

    app = bench.scratch("libtorch")
    call("cp", "-al", old / "torch/lib", app / "lib")
    (app / "bin").mkdir()
    (app / "main.cpp").write_text(f"{CHECK}int main() {{ return !keep; }}")
    folders = ":".join(["$ORIGIN/../lib", *map(str, old.glob("nvidia/*/lib"))])
    flags = [
        f"-I{old}/torch/include",
        f"-L{app}/lib",
        f"-Wl,--no-as-needed,--disable-new-dtags,-rpath,{folders}",
    ]
    call(
        "g++",
        app / "main.cpp",
        *flags,
        "-ltorch",
        "-ltorch_cpu",
        "-lc10_cuda",
        "-lc10",
        "-o",
        app / "bin/app",
    )
    program(bench, app, "bin/app", "libc10_cuda.so", new / "torch/lib/libc10_cuda.so")


def process(bench: Bench) -> None:
    """The loader's own list, from dl_iterate_phdr, against what `process` reads."""
    script = """if 1:
        import ctypes, os, sys, torch
        torch.cuda.is_available()
        names = ctypes.POINTER(ctypes.c_char_p)
        @ctypes.CFUNCTYPE(ctypes.c_int, names, ctypes.c_size_t, ctypes.c_void_p)
        def show(info, size, data):
            print(os.path.realpath(os.fsdecode(info[1] or b"/")), end=" ")
            return 0
        ctypes.CDLL(None).dl_iterate_phdr(show, None)
        print(flush=True)
        sys.stdin.read()"""
    command = [
        "unshare",
        "-mn",
        "sh",
        "-c",
        PRIVATE_DEV,
        "sh",
        bench.environment("torch29").python,
        "-c",
        script,
    ]
    variables = INHERITED | {"LD_LIBRARY_PATH": str(bench.driver)}
    with subprocess.Popen(
        command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        loaded = set(child.stdout.readline().split())
        report = json.loads(
            bench.shell(f"{bench.stackcheck} process {child.pid} --format json").stdout
        )
    shown = {it["path"]: it for it in report["facts"]["process"]["libraries"]}
    marks = ("/nvidia/", "/libtorch", "/libc10")
    expected = {path for path in loaded if any(mark in path for mark in marks)}
    nameless = [
        path
        for path, it in shown.items()
        if "site-packages" in path and not (it["package"] and it["version"])
    ]
    is_right = expected <= set(shown) <= loaded and not nameless
    codes = [it["code"] for it in report["findings"]]
    bench.note(
        "a running torch",
        is_right,
        f"{len(shown)} libraries; {codes}; not shown: {expected - set(shown)}",
    )


def triton(bench: Bench) -> None:
    environment, driver = bench.environment("triton"), bench.scratch("driver")
    (driver / "libcuda.so.1").symlink_to(bench.driver / "libcuda.so.1")
    real = f"{environment.python} -B -c {shlex.quote(TRITON)}"

    def judge(name: str, code: str | None, fault: str = ":") -> None:
        cache = bench.scratch("cache")
        setup = (
            f"export LD_LIBRARY_PATH={driver} TRITON_CACHE_DIR={cache}; {fault.format(cache=cache)}"
        )
        bench.judge(f"Triton 3.2, {name}", f"env {environment.folder}", real, code, setup)

    judge("no libcuda.so", "compiler-missing")
    (driver / "libcuda.so").symlink_to("libcuda.so.1")
    judge("whole", None)
    judge(
        "no Python.h",
        "compiler-missing",
        f"mount -t tmpfs none {environment.python.resolve().parents[1]}/include",
    )
    judge("noexec cache", "cache-unusable", "mount -t tmpfs -o noexec none {cache}")
    judge("read-only cache", "cache-unusable", "mount -t tmpfs -o ro none {cache}")
    spoil = (
        "echo 'void gone(); void *p = gone;' | cc -shared -xc - -o $(echo {cache}/*/cuda_utils.so)"
    )
    judge("stale helper", "stale-cached-extension", f"rm -rf {{cache}}/*; {real}; {spoil}")


def toolkits(bench: Bench) -> None:
    torch, home = bench.environment("torch29"), bench.environment("gmx").folder
    check = f"env {torch.folder} --no-host"
    code = "import torch.utils.cpp_extension as it; "
    code += "it._check_cuda_version('g++', it.TorchVersion('12'))"
    real = f"{torch.python} -B -c {shlex.quote(code)}"
    thirteen = bench.environment("nvcc13").site / "nvidia/cu13"
    bench.judge("nvcc 13.0", check, real, "compiler-mismatch", f"export CUDA_HOME={thirteen}")
    bench.judge("nvcc 12.9", check, real, None, f"export CUDA_HOME={home}")
    source = bench.scratch("nvcc") / "empty.cu"
    source.write_text("")
    real = f"{home}/bin/nvcc -ccbin $CC -c {source} -o {source}.o"
    for gcc, code in [
        ("/usr/bin/gcc", None),
        (bench.environment("gcc15").folder / "bin/gcc", "compiler-mismatch"),
    ]:
        bench.judge(f"nvcc 12.9 with {gcc}", check, real, code, f"export CUDA_HOME={home} CC={gcc}")


def cached_extension(bench: Bench) -> None:
    bench.environment("torch210")
    work = bench.scratch("extension")
    torch = bench.environment("torch29").copy(work / "env")
    (work / "check.cpp").write_text(CHECK)
    load = (
        f"load('check', ['{work}/check.cpp'], extra_ldflags=['-lc10_cuda'], is_python_module=False)"
    )
    code = f"from torch.utils.cpp_extension import load; {load}"
    check, real = f"env {torch.folder} --no-host", f"{torch.python} -B -c {shlex.quote(code)}"
    setup = f"export HOME={work} PATH={bench.folder}/torch29/bin:$PATH"
    bench.judge("an extension, as built", check, real, None, setup)
    (entry,) = work.glob(".cache/torch_extensions/*/check/check.so")
    built = entry.stat().st_mtime_ns
    call("uv", "-q", "pip", "install", "--python", torch.python, "torch==2.10.0")
    bench.judge("an extension, after an upgrade", check, real, "stale-cached-extension", setup)
    bench.note("it was not built again", entry.stat().st_mtime_ns == built, str(entry.name))


def main() -> int:
    steps = {
        step.__name__: step for step in (programs, process, triton, toolkits, cached_extension)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--driver", type=Path, required=True, help="a folder with libcuda.so.1")
    parser.add_argument("--stackcheck", type=Path, default=REPOSITORY / "target/release/stackcheck")
    parser.add_argument("--steps", nargs="+", choices=steps, default=list(steps))
    options = parser.parse_args()

    bench = Bench(options.folder.resolve(), options.stackcheck.resolve(), options.driver.resolve())
    for name in options.steps:
        steps[name](bench)
    return int(bench.wrong > 0)


if __name__ == "__main__":
    sys.exit(main())

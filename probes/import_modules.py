"""Imports the named modules and reports each step as a line of JSON. Runs on Python 3.7 on."""

import sys

# With -c, the working folder comes first on the path, and a checkout there would hide a package.
if sys.path and not sys.path[0]:
    del sys.path[0]

import importlib
import json
import os
import traceback

ANSWERS = int(os.environ["STACKCHECK_ANSWER_FD"])


def say(event: str, **fields: object) -> None:
    os.write(ANSWERS, json.dumps({"event": event, **fields}).encode() + b"\n")


def text(value: object) -> str:
    """JSON cannot carry the lone surrogates that stand for bytes outside UTF-8."""
    return str(value).encode(errors="replace").decode()


def import_one(module: str) -> None:
    say("starting", module=module)
    try:
        version = getattr(importlib.import_module(module), "__version__", None)
    except BaseException as error:  # Some packages call sys.exit when they cannot load.
        summary = text(f"{type(error).__name__}: {error}")
        say("failed", module=module, error=summary, traceback=text(traceback.format_exc()))
    else:
        say("imported", module=module, version=None if version is None else text(version))


def list_gpus() -> None:
    say("starting", module="torch.cuda")
    try:
        cuda = sys.modules["torch"].cuda
        cuda.init()
        names = [text(cuda.get_device_name(index)) for index in range(cuda.device_count())]
    except Exception as error:
        say("gpus", names=[], error=text(error))
    else:
        say("gpus", names=names, error=None)


def list_loaded() -> None:
    with open("/proc/self/maps", errors="replace") as maps:
        paths = {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}
    say("loaded", paths=sorted(path for path in paths if ".so" in path))


def main() -> None:
    gpus, *modules = sys.argv[1:]
    for module in modules:
        import_one(module)
    if gpus == "gpus" and "torch" in sys.modules:
        list_gpus()
    list_loaded()
    # A package's exit handlers may hang or crash, which says nothing about its import.
    os._exit(0)


main()

"""Runs the native command for `python -m stackcheck`."""

import os
import sys

from stackcheck._command import find_command

if __name__ == "__main__":
    command = find_command()
    if command is None:
        print("error: the stackcheck command is not installed beside its module", file=sys.stderr)
        sys.exit(2)
    os.execv(command, [command, *sys.argv[1:]])

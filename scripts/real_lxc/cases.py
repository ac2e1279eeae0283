"""The configurations of scripts/check-real-lxc, and the comparison of their outcomes."""

import argparse
import json
import os
import shutil
import stat
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random
from typing import Any

UVM = "/dev/nvidia-uvm"
NODES = {
    "/dev/nvidia0": (195, 0),
    "/dev/nvidia1": (195, 1),
    "/dev/nvidiactl": (195, 255),
    UVM: (509, 0),
    "/dev/nvidia-uvm-tools": (509, 1),
}
STOCK = "/usr/share/lxc/config"
ALLOW, DENY = "lxc.cgroup2.devices.allow", "lxc.cgroup2.devices.deny"
ID_MAP = ["lxc.idmap = u 0 100000 65536", "lxc.idmap = g 0 100000 65536"]
PREAMBLES = [
    [],
    [f"lxc.include = {STOCK}/common.conf"],
    [f"lxc.include = {STOCK}/common.conf"],
    [f"lxc.include = {STOCK}/common.conf", f"{ALLOW} = a"],
    [f"lxc.include = {STOCK}/common.conf", f"lxc.include = {STOCK}/userns.conf", *ID_MAP],
]
NUMBERS = ["195:*", "195:*", "195:0", "195:255", "509:*", "509:*", "509:0", "*:*", "*:0", "504:*"]
ACCESSES = ["rwm", "rwm", "rwm", "rw", "rw", "wr", "mrw", "r", "w", "m", "rm"]
ODD_RULES = [
    *["c 509:*", "c  509:* rwm", "c\t509:*\trwm", "c 509 rwm", "C 509:* rwm", "c 509:* rwx"],
    *["c 509:* rwm # UVM", "c 509:* rw # UVM", "c 509:* rwmx", "c 509:* rrw", '"c 509:* rwm"'],
    *["c 0509:* rwm", "c 0775:* rwm", "c 509:00 rwm", "c +509:* rwm", "c 4294967295:* rwm"],
    *["a # all", "a *:*", "a *:* rwm", "all", '"c 509:* "'],
    *[UVM, f"{UVM} rwx", f"{UVM}  rw", f"{UVM} rw # UVM", f"{UVM}\trwm"],
    *["/dev/nvidia-modeset rwm", "/dev/absent rwm", "/dev rwm"],
]
ODD_MOUNTS = [
    "",
    f"{UVM} {UVM} none bind,optional,create=file",
    f"{UVM} dev/uvm none bind,optional,create=file",
    *(
        f"{UVM} {UVM[1:]} none {options}"
        for options in [
            *["bind,optional", "bind", "optional,create=file", "create=file", "rbind,create=file"],
            *["bind,create=dir", "bind,optional,create=dir", "bind,ro,create=file 0 0"],
        ]
    ),
]
MISSPELLED_KEYS = [
    *["lxc.cgroup2.device.allow", "lxc.cgroup2.devices.allowed", "lxc.cgroups2.devices.allow"],
    *["lxc.cgroup.device.allow", "lxc.cgroup2.devices.denyed"],
]
ODD_LINES = [
    "lxc.mount.entry = /dev/nvidia-modeset dev/nvidia-modeset none bind,create=file",
    "lxc.mount.entry = /dev/nvidia-modeset dev/nvidia-modeset none bind,optional,create=file",
    *["lxc.include = /absent", "lxc.include = /absent/", "lxc.cgroup2 ="],
    *[f"{ALLOW}: c 509:* rwm", f"  {ALLOW}=c 509:* rwm\r", f"\ufeff{ALLOW} = c 509:* rwm"],
    *[f"{ALLOW} = c\u00a0509:* rwm", f"{ALLOW}\u00a0= c 509:* rwm", f"{ALLOW} = c 509:* rwm\u00a0"],
    *[f"{key} = c 509:* rwm" for key in MISSPELLED_KEYS],
]

# What becomes of each node, or None if the container does not start.
Outcome = dict[str, str] | None


def rule_line(random: Random, earlier: list[str]) -> str:
    key = random.choice([ALLOW, ALLOW, DENY])
    plain = f"{random.choice('cccccab')} {random.choice(NUMBERS)} {random.choice(ACCESSES)}"
    # Only a rule that is the same to the letter cancels another.
    repeated = random.choice(earlier).partition("=")[2].strip() if earlier else plain
    lines = {
        f"{key} = {plain}": 60,
        f"{random.choice([ALLOW, DENY])} = {repeated}": 15,
        f"{key} = a": 6,
        f"{key} =": 3,
        f"{key.replace('cgroup2', 'cgroup')} = c 509:* rwm": 2,
        f"{ALLOW} = {random.choice(list(NODES))} {random.choice(ACCESSES)}": 8,
    }
    return random.choices(list(lines), list(lines.values()))[0]


def configuration(random: Random, index: int) -> str:
    rules: list[str] = []
    for _ in range(random.randrange(7)):
        rules.append(rule_line(random, rules))
    mounts = {node: f"{node} {node[1:]} none bind,optional,create=file" for node in NODES}
    preamble = random.choice(PREAMBLES)
    # Each odd line comes in turn, so that none is left to chance.
    turn, slot = divmod(index, 10)
    if slot == 0:
        mounts[UVM] = ODD_MOUNTS[turn % len(ODD_MOUNTS)]
    elif slot in (1, 2):
        rules.append(f"{[ALLOW, DENY][slot - 1]} = {ODD_RULES[turn % len(ODD_RULES)]}")
    elif slot == 3:
        rules.append(ODD_LINES[turn % len(ODD_LINES)])
    entries = [f"lxc.mount.entry = {mount}" for mount in mounts.values() if mount]
    base = ["lxc.rootfs.path = dir:/container", "lxc.net.0.type = empty"]
    # The guest has no AppArmor profiles.
    return "\n".join([*base, *preamble, "lxc.apparmor.profile = unconfined", *rules, *entries, ""])


def pose_as_gpu_host(guest: Path) -> None:
    """Adds what stackcheck reads of a host. The guest mounts the real /proc and /sys over it."""
    files = {
        "proc/devices": "Character devices:\n195 nvidia\n195 nvidiactl\n509 nvidia-uvm\n",
        "proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.95.05\n",
        "proc/driver/nvidia/gpus/0000:01:00.0/information": "Device Minor: 0\n",
        "proc/driver/nvidia/gpus/0000:02:00.0/information": "Device Minor: 1\n",
        "sys/fs/cgroup/cgroup.controllers": "",
    }
    for name, text in files.items():
        (guest / name).parent.mkdir(parents=True, exist_ok=True)
        (guest / name).write_text(text)
    for node, numbers in NODES.items():
        path = guest / node[1:]
        path.unlink(missing_ok=True)
        os.mknod(path, stat.S_IFCHR, os.makedev(*numbers))
        path.chmod(0o666)


def predict(report: dict[str, Any], config: str) -> Outcome:
    if any(finding["evidence"].get("stops_start") for finding in report["findings"]):
        return None
    evidence = {key: it for one in report["findings"] for key, it in one["evidence"].items()}
    blocked = evidence.get("blocked_as_written", evidence.get("blocked", []))
    outcome = {node: "denied" if node in blocked else "opens" for node in NODES}
    for finding in report["findings"]:
        if finding["code"] == "lxc-mount-missing":
            outcome |= dict.fromkeys(finding["evidence"]["paths"], "absent")
        elif finding["code"] == "lxc-syntax":
            lines = [config.splitlines()[it["line"] - 1] for it in finding["evidence"]["lines"]]
            outcome |= {it.split()[2]: "absent" for it in lines if it.startswith("lxc.mount.entry")}
    return outcome


def generate(guest: Path, stackcheck: str, cases: int, seed: int) -> None:
    def run(path: Path, *flags: str) -> Outcome:
        command = [stackcheck, "lxc", str(path), "--root", str(guest), "--format", "json", *flags]
        report = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
        return predict(json.loads(report), path.read_text())

    pose_as_gpu_host(guest)
    folder = guest / "cases"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    random = Random(seed)
    predicted = {}
    for index in range(cases):
        config = configuration(random, index)
        original, fixed = folder / f"{index}.conf", folder / f"{index}-fixed.conf"
        original.write_text(config)
        fixed.write_text(config)
        predicted[original.stem] = run(original)
        predicted[fixed.stem] = run(fixed, "--write")
        if fixed.read_text() == config:
            fixed.unlink()
            del predicted[fixed.stem]
    (folder / "predicted.json").write_text(json.dumps(predicted))


def compare(guest: Path, log: Path) -> bool:
    predicted: dict[str, Outcome] = json.loads((guest / "cases/predicted.json").read_text())
    versions, *lines = log.read_text().splitlines() or ["the guest said nothing; see `console`"]
    observed: dict[str, Outcome] = {}
    for name, *words in map(str.split, lines):
        observed[name] = dict(word.split("=") for word in words[1:]) if words else None
    wrong = [name for name in predicted if observed.get(name, "not run") != predicted[name]]
    for name in wrong:
        print((guest / f"cases/{name}.conf").read_text(), end="")
        print(f"{name}: predicted {predicted[name]}")
        print(f"{name}: observed  {observed.get(name, 'not run')}\n")
    print(versions)
    for label, is_fixed in [("generated", False), ("after --write", True)]:
        group = [it for name, it in observed.items() if name.endswith("-fixed") == is_fixed]
        nodes = Counter(state for outcome in group for state in (outcome or {}).values())
        print(f"{label}: {len(group)}, of which {group.count(None)} do not start; {dict(nodes)}")
    print(f"{len(predicted) - len(wrong)} of {len(predicted)} agree")
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    generating, comparing = commands.add_parser("generate"), commands.add_parser("compare")
    generating.add_argument("guest", type=Path)
    generating.add_argument("stackcheck")
    generating.add_argument("--cases", type=int, required=True)
    generating.add_argument("--seed", type=int, required=True)
    comparing.add_argument("guest", type=Path)
    comparing.add_argument("log", type=Path)
    options = parser.parse_args()
    if options.command == "generate":
        generate(options.guest.resolve(), options.stackcheck, options.cases, options.seed)
    elif not compare(options.guest, options.log):
        sys.exit(1)


if __name__ == "__main__":
    main()

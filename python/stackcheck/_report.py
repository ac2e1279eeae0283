"""A report and its parts, mirroring the JSON format."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Fix:
    """One way to fix a finding. `commands` can be pasted into a shell."""

    summary: str
    commands: list[str]
    steps: list[dict[str, Any]]


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or worth knowing. `explain(finding.code)` describes its kind."""

    code: str
    severity: Literal["error", "warning", "note"]
    confidence: Literal["certain", "likely"]
    message: str
    package: str | None
    evidence: dict[str, Any]
    fixes: list[Fix]
    waiver: str | None
    rule: str = ""
    packages: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.severity}[{self.code}]: {self.message}"


@dataclass(frozen=True)
class Change:
    """A version change. `before` is None for a new package, and `after` for a removed one."""

    package: str
    before: str | None
    after: str | None
    why: str


@dataclass(frozen=True)
class Plan:
    """One set of changes for a whole stack. `commands` are shell lines, in order."""

    commands: list[str]
    changes: list[Change]
    verified: bool
    """Whether the stack was checked as the commands would leave it."""
    remaining: list[dict[str, Any]]
    """The errors that remain after the commands."""
    conflicts: list[dict[str, Any]]
    download_bytes: int
    edits: list[dict[str, str]] = field(default_factory=list)
    """Each file that the commands change, with its `path` and the `diff`."""


class Report:
    """The result of a check. `str(report)` is the text that the command prints."""

    def __init__(self, document: str, text: str) -> None:
        self._document, self._text = document, text
        data = self.to_dict()
        self.ok: bool = data["verdict"] == "pass"
        """Whether the check passed. Skipped checks are in `skipped`."""
        self.findings: list[Finding] = [_finding(entry) for entry in data["findings"]]
        """The findings, most severe first."""
        self.skipped: list[dict[str, str]] = data["skipped"]
        """Each skipped check, with its reason."""
        self.plan: Plan | None = _plan(data["plan"]) if "plan" in data else None
        """The plan from `plan_fix`, otherwise None."""

    def to_dict(self) -> dict[str, Any]:
        """Returns a new copy of what `--format json` prints."""
        data: dict[str, Any] = json.loads(self._document)
        return data

    def raise_for_errors(self) -> None:
        """Raises `CheckFailed` unless the check passed."""
        if not self.ok:
            raise CheckFailed(self)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<stackcheck.Report ok={self.ok} findings={[it.code for it in self.findings]}>"


class CheckFailed(RuntimeError):
    """A finding failed the check. The message is the whole report, fixes included."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def _finding(entry: dict[str, Any]) -> Finding:
    fixes = [Fix(fix["summary"], fix["commands"], fix["steps"]) for fix in entry["fixes"]]
    plain = ("code", "severity", "confidence", "message", "package", "evidence", "waiver")
    return Finding(fixes=fixes, **{name: entry[name] for name in (*plain, "rule", "packages")})


def _plan(entry: dict[str, Any]) -> Plan:
    changes = [Change(it["package"], it["from"], it["to"], it["why"]) for it in entry["changes"]]
    plain = ("commands", "verified", "remaining", "conflicts", "download_bytes", "edits")
    return Plan(changes=changes, **{name: entry[name] for name in plain})

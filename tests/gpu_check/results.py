"""The check's output, results.json and logs.zip. Both are valid and current at any moment."""

from __future__ import annotations

import io
import json
import threading
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PASS, FAIL, SKIP, UNFINISHED = "pass", "FAIL", "skip", "unfinished"
SIMULATED = "Simulated GPU"  # The name that the simulator's GPUs report.


@dataclass(frozen=True)
class Result:
    """What one check has found."""

    verdict: str
    detail: str = ""
    figures: dict[str, Any] | None = None  # One JSON line from bench/compare_gpu.py.


def show(part: str, check: str, result: Result) -> None:
    """Print a result."""
    print(f"{part:<12} {check:<24} {result.verdict:<5} {result.detail}".rstrip(), flush=True)


def replace_file(path: Path, content: bytes) -> None:
    """Write a file so that a kill leaves either the old contents or the new."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


class Results:
    """The two files of a folder. Parts that are not run again keep their results and logs."""

    def __init__(self, folder: Path, logs: Path, gpu: str) -> None:
        self.json, self.archive, self.logs = folder / "results.json", folder / "logs.zip", logs
        self.document: dict[str, Any] = {"gpu": gpu, "parts": {}}
        self.begun: list[str] = []
        self.lock = threading.Lock()
        folder.mkdir(parents=True, exist_ok=True)
        earlier = json.loads(self.json.read_text()) if self.json.exists() else {}
        if earlier.get("gpu") not in (None, "", gpu):
            raise SystemExit(f"{self.json} is of another GPU, {earlier['gpu']}; use another --out")
        if earlier.get("gpu"):
            self.document = earlier
        if self.archive.exists():
            with zipfile.ZipFile(self.archive) as archive:
                archive.extractall(
                    logs, [name for name in archive.namelist() if not (logs / name).exists()]
                )

    def begin(self, part: str, setting: dict[str, Any]) -> None:
        """Start a part afresh. It counts as unfinished until it ends."""
        with self.lock:
            self.begun.append(part)
            self.document["parts"][part] = {"setting": setting, "seconds": None, "checks": {}}
            self.save()

    def end(self, part: str, seconds: float) -> None:
        """Note when a part ended, counting from the start of its command."""
        with self.lock:
            self.document["parts"][part]["seconds"] = round(seconds)
            self.save()
            for check, entry in self.document["parts"][part]["checks"].items():
                if entry["verdict"] == UNFINISHED:
                    show(part, check, Result(**entry))

    def note(self, part: str, check: str, result: Result) -> None:
        """Replace a check's previous result, and print the new one unless more is to come."""
        with self.lock:
            entry = {key: value for key, value in vars(result).items() if value is not None}
            checks = self.document["parts"][part]["checks"]
            is_news = checks.get(check) != entry
            checks[check] = entry
            self.save()
            if is_news and result.verdict != UNFINISHED:
                show(part, check, result)

    def save(self) -> None:
        """Write the JSON file. The caller holds the lock."""
        replace_file(self.json, json.dumps(self.document, indent=1).encode() + b"\n")

    def save_logs(self) -> None:
        """Write the archive, with the logs of running commands as far as they have got."""
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for log in sorted(self.logs.iterdir()):
                archive.writestr(log.name, log.read_bytes())
        replace_file(self.archive, content.getvalue())

    def verdicts(self) -> Counter[str]:
        """Count the verdicts of this run's checks."""
        parts = [self.document["parts"][part] for part in self.begun]
        return Counter(check["verdict"] for part in parts for check in part["checks"].values())

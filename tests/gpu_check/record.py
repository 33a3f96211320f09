#!/usr/bin/env python3
"""Add a check's results to docs/hardware/, and write docs/hardware.md from all that is there.

Each GPU has one file. A part that has run again replaces its earlier results.
"""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from results import SIMULATED

DOCS = Path(__file__).resolve().parents[2] / "docs"

INTRODUCTION = """\
# What has run on which GPU

{status}

This page is made from the results of [the GPU check](gpu-check.md), which are in `hardware/`. Do
not edit it; [record new results](gpu-check.md#recording-the-results) instead.
"""
NO_HARDWARE = """\
**Oarlock has not run on a real GPU, and there are no GPU timings.** That goes for the real driver,
cuBLAS and NCCL, and for the benchmark's peers on a GPU. The GPU code is tested on
[a simulator](simulator.md), and the real NVRTC compiles its kernels. If you have a GPU,
[check it](gpu-check.md) before you rely on it."""
HARDWARE = """\
Oarlock has been checked on: {gpus}. What is not listed below has not run on a real GPU."""
SIMULATOR = """\
These results come from the host's CPU, not from hardware. They show that the check itself works."""

Document = dict[str, Any]


def row(*cells: str) -> str:
    """A line of a table, whose cells stay plain text."""
    escaped = [re.sub(r"([\\`*<>\[\]|])", r"\\\1", " ".join(cell.split())) for cell in cells]
    return f"| {' | '.join(escaped)} |"


def describe(setting: dict[str, Any], simulated: bool) -> str:
    """Say when, and with which hardware and software, some parts ran."""
    gpus = ", ".join(f"{len(list(same))} x {gpu}" for gpu, same in groupby(setting["gpus"]))
    versions = [] if simulated else [" ".join(each) for each in setting["libraries"].items()]
    software = ", ".join([*versions, f"Python {setting['python']}"])
    return (
        f"Commit {setting['commit']}, on {setting['date']}: {gpus}; {setting['cores']} CPU cores;"
        f" {software}."
    )


def section(document: Document) -> Iterator[str]:
    """The paragraphs on one GPU: a table for each group of parts that ran in the same setting."""
    simulated = document["gpu"] == SIMULATED
    yield f"## The simulator\n\n{SIMULATOR}" if simulated else f"## {document['gpu']}"
    for setting, parts in groupby(document["parts"].items(), lambda item: item[1]["setting"]):
        lines = [row("Part", "Check", "Result", "Detail"), row(*["---"] * 4)]
        peers: dict[str, str] = {}
        for name, part in parts:
            for check, result in part["checks"].items():
                lines.append(row(name, check, result["verdict"], result["detail"]))
                peers |= result.get("figures", {}).get("versions", {})
            if part["seconds"] is None:
                lines.append(row(name, "the rest", "unfinished", "the check was killed"))
        yield describe(setting, simulated)
        if peers:
            yield f"The peers were {', '.join(map(' '.join, peers.items()))}."
        yield "\n".join(lines)


def page(docs: Path) -> str:
    """The text of hardware.md."""
    documents = [json.loads(path.read_text()) for path in (docs / "hardware").glob("*.json")]
    documents.sort(key=lambda document: (document["gpu"] == SIMULATED, document["gpu"]))
    real = [document["gpu"] for document in documents if document["gpu"] != SIMULATED]
    status = HARDWARE.format(gpus=", ".join(real)) if real else NO_HARDWARE
    paragraphs = [paragraph for document in documents for paragraph in section(document)]
    return "\n\n".join([INTRODUCTION.format(status=status).strip(), *paragraphs]) + "\n"


def add(docs: Path, document: Document) -> None:
    """Merge a check's results into its GPU's file."""
    path = docs / "hardware" / f"{re.sub(r'[^a-z0-9]+', '-', document['gpu'].lower())}.json"
    earlier = json.loads(path.read_text())["parts"] if path.exists() else {}
    merged = {**document, "parts": earlier | document["parts"]}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(merged, indent=1) + "\n")


def read(path: Path) -> Document:
    """Read a results.json, and exit if its check found no GPU."""
    try:
        document = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        raise SystemExit(f"{path}: {error}") from error
    if not isinstance(document, dict) or not document.get("gpu") or "parts" not in document:
        raise SystemExit(f"{path}: these are not the results of a check that found a GPU")
    return document


def main() -> None:
    """Record the files, if all can be read."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="*", type=Path, help="results.json files, oldest first")
    parser.add_argument("--docs", type=Path, default=DOCS, help="in place of the project's docs/")
    args = parser.parse_args()
    for document in [read(path) for path in args.results]:
        add(args.docs, document)
    (args.docs / "hardware.md").write_text(page(args.docs))


if __name__ == "__main__":
    main()

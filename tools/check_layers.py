"""Checks the rules of the source's layering that Bazel does not check itself.

1. A file includes only headers of its own target and of that target's direct dependencies. Bazel
   also allows those of indirect ones, which would get around the visibility in tools/layers.bzl.
2. A library calls only what it depends on. Every layer may include oarlock.h, which declares
   functions of later layers too.
3. No source files call each other in a circle, even within a folder.

Usage: check_layers.py QUERY_XML ACTIONS_JSON, from the top of the repository after a build.
tools/lint makes both files. Tests are exempt, since they may look into whatever they link.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

INCLUDE = re.compile(r'^\s*#\s*include\s*(?:"([^"]+)"|<(oarlock\.h)>)', re.MULTILINE)
PUBLIC_HEADER = "oarlock.h"  # The only header that is not included by its path.


@dataclass(frozen=True)
class Target:
    """A C library or program. Files are paths from the top of the repository."""

    private_files: frozenset[str]
    headers: frozenset[str]
    dependencies: frozenset[str]


@dataclass(frozen=True)
class Symbols:
    """The global symbols that a compiled source file defines, and those that it needs."""

    defined: frozenset[str]
    needed: frozenset[str]


def read_targets(query_xml: str) -> dict[str, Target]:
    """Return the targets in the output of `bazel query --output=xml`, by label."""

    def labels(rule: ElementTree.Element, attribute: str) -> frozenset[str]:
        found = rule.iterfind(f"list[@name='{attribute}']/label")
        return frozenset(label.attrib["value"] for label in found)

    def paths(rule: ElementTree.Element, attribute: str) -> frozenset[str]:
        return frozenset(label.lstrip("/").replace(":", "/") for label in labels(rule, attribute))

    return {
        rule.attrib["name"]: Target(paths(rule, "srcs"), paths(rule, "hdrs"), labels(rule, "deps"))
        for rule in ElementTree.fromstring(query_xml).iterfind("rule")
    }


def undeclared_includes(targets: Mapping[str, Target], root: Path) -> Iterator[str]:
    """Yield a message for each include that breaks the first rule."""
    for label, target in targets.items():
        own_files = target.private_files | target.headers
        allowed = own_files.union(
            *(targets[d].headers for d in target.dependencies if d in targets)
        )
        for file in sorted(own_files):
            if not (root / file).is_file():  # A generated file, or another target.
                continue
            for quoted, angled in INCLUDE.findall((root / file).read_text()):
                header = quoted or angled
                if header == PUBLIC_HEADER:
                    header = f"include/{header}"
                if header not in allowed:
                    yield f"{file} includes {header}, which no direct dependency of {label} offers"


def read_symbols(object_file: Path) -> Symbols:
    """Return the symbols of an object file."""
    table = subprocess.run(["nm", "-gP", object_file], capture_output=True, text=True, check=True)
    rows = [line.split()[:2] for line in table.stdout.splitlines()]
    return Symbols(
        defined=frozenset(name for name, kind in rows if kind != "U"),
        needed=frozenset(name for name, kind in rows if kind == "U"),
    )


def compiled_files(actions_json: str) -> Iterator[tuple[str, Path]]:
    """Yield each source and its object file, from `bazel aquery --output=jsonproto`."""
    for action in json.loads(actions_json)["actions"]:
        arguments = action["arguments"]
        yield arguments[arguments.index("-c") + 1], Path(arguments[arguments.index("-o") + 1])


def undeclared_calls(
    targets: Mapping[str, Target], compiled: Sequence[tuple[str, Symbols]]
) -> Iterator[str]:
    """Yield a message for each use of a symbol that breaks the second rule."""

    @cache
    def linked_files(label: str) -> frozenset[str]:
        target = targets[label]
        dependencies = (linked_files(other) for other in target.dependencies if other in targets)
        return target.private_files.union(*dependencies)

    definer = {name: source for source, symbols in compiled for name in symbols.defined}
    for label, target in targets.items():
        if not target.headers:  # A front end, which is linked with the whole library.
            continue
        for source, symbols in compiled:
            if source not in target.private_files:
                continue
            for name in sorted(symbols.needed & definer.keys()):
                if definer[name] not in linked_files(label):
                    symbol = f"{name} of {definer[name]}"
                    yield f"{source} uses {symbol}, which {label} does not depend on"


def circle_of_calls(compiled: Sequence[tuple[str, Symbols]]) -> str | None:
    """Return a message about one circle that breaks the third rule, if there is any."""
    definer = {name: source for source, symbols in compiled for name in symbols.defined}
    uses: dict[
        str, dict[str, str]
    ] = {}  # By source, and then by the source that it uses: a symbol.
    for source, symbols in compiled:
        used = {definer[name]: name for name in sorted(symbols.needed) if name in definer}
        uses.setdefault(source, {}).update(used)
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]  # The sorter lists each file before the one that uses it.
        links = (f"\n  {a} uses {uses[a][b]} of {b}" for a, b in pairwise(circle))
        return "these files call each other in a circle:" + "".join(links)
    return None


def main() -> int:
    """Print each problem, and return the exit status."""
    query_xml, actions_json = (Path(argument).read_text() for argument in sys.argv[1:])
    targets = read_targets(query_xml)
    problems = list(undeclared_includes(targets, Path()))

    sources = {file for target in targets.values() for file in target.private_files}
    objects = [(s, read_symbols(o)) for s, o in compiled_files(actions_json) if s in sources]
    problems += undeclared_calls(targets, objects)
    if circle := circle_of_calls(objects):
        problems.append(circle)

    print(f"layers: {len(targets)} targets, {len(objects)} object files")
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())

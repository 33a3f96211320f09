"""docs/architecture.md must show what the product prints, and name only files that exist."""

import re
from pathlib import Path

import pytest

import oarlock as ol

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs/architecture.md").read_text()
COMMAND = Path(ol.__file__).parent / "oarlock-command"
LISTINGS = re.findall(r"```console\n\$ oarlock (.*?)\n(.*?)```", PAGE, re.DOTALL)


def test_the_page_has_listings():
    assert len(LISTINGS) == PAGE.count("```console") > 0


@pytest.mark.parametrize(("arguments", "shown"), LISTINGS, ids=[a for a, _ in LISTINGS])
def test_a_listing_is_what_the_command_prints(arguments, shown, run, tmp_path):
    (tmp_path / "tiny.pbtxt").write_text(re.search(r"```protobuf\n(.*?)```", PAGE, re.DOTALL)[1])
    printed = run(COMMAND, *arguments.split(), cwd=tmp_path)
    pattern = "(?:.*\n)+".join(map(re.escape, re.split(r"(?m)^\.\.\.\n", shown)))
    assert re.fullmatch(pattern, printed), printed


def test_each_path_exists():
    paths = re.findall(r"`(\w+/[\w/.]+)`", PAGE)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []

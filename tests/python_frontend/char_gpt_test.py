"""examples/char_gpt.pbtxt in short: trained on a small text, and then sampled."""

import json
import re
import subprocess
import sys
from pathlib import Path

import oarlock as ol

LINE = "my crwth: a glób of junk\n"


def test_char_gpt_learns_a_line_and_writes_it_again(root, run, tmp_path):
    (tmp_path / "tinyshakespeare.txt").write_text(LINE * 40, "utf-8")
    command = [Path(ol.__file__).with_name("oarlock-command"), "train"]
    command += [root / "examples/char_gpt.pbtxt", "--data-dir", tmp_path, "--out", tmp_path / "run"]
    run(*command, "--steps", 120, "--batch-size", 2, "--threads", 1)
    last = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert last["split"] == "eval"
    assert last["loss"] < 0.5

    sampler = [sys.executable, root / "examples/char_gpt_sample.py", tmp_path / "run"]
    flags = ["--prompt", LINE[:9], "--length", 2 * len(LINE) - 10, "--temperature", 0]
    assert run(*sampler, *flags, encoding="utf-8") == 2 * LINE
    refused = subprocess.run([*sampler, "--prompt", "toZ"], capture_output=True, text=True)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "the training text has none of 'Z'" in refused.stderr


def test_the_page_on_transformers_runs(root):
    (code,) = re.findall(r"```python\n(.*?)```", (root / "docs/transformers.md").read_text(), re.S)
    exec(code, {})

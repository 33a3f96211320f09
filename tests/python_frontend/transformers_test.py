"""Attention as users call it, and a short run of examples/char_gpt.pbtxt."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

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


def test_each_mask_keeps_its_meaning_as_an_array():
    program = ol.Program()
    x = program.input("x", [2, 3, 4])
    future, padding = ~np.tri(3, dtype=bool), np.arange(3) >= [[2], [3]]
    masks = [(future, padding), (np.where(future, -np.inf, 0), padding)]
    weights = np.random.default_rng(0).standard_normal((16, 4))
    layer = {"in_proj_weight": weights[:12], "out_proj_weight": weights[12:], "num_heads": 2}
    results = [ol.self_attention(x, *pair, **layer) for pair in masks]
    results.append(ol.self_attention(x, key_padding_mask=padding, is_causal=True, **layer))
    *masked, causal = ol.Executor(program).infer({"x": weights[:6].reshape(2, 3, 4)}, results)
    assert_allclose(masked, [causal, causal])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_heads": 3}, "4 features do not divide among 3 heads"),
        ({"dropout": 2}, r"dropout 2 is outside \[0, 1\]"),
        ({"attn_mask": np.ones((3, 3), int)}, "a mask of int64 is ambiguous"),
        ({"attn_mask": np.ones((2, 3, 3), bool)}, r"\[time, time\] or have 4 axes"),
        ({"attn_mask": np.ones((4, 4), bool)}, "does not broadcast to the scores'"),
        ({"key_padding_mask": np.ones(3, bool)}, r"must be \[2, 3\], not \[3\]"),
        ({"out_proj_weight": np.ones((5, 4))}, r"out_proj_weight must be \[4, 4\]"),
    ],
)
def test_self_attention_says_what_is_wrong(settings, message):
    with pytest.raises(ol.ProgramError, match=message):
        ol.self_attention(ol.Program().input("x", [2, 3, 4]), **{"num_heads": 2, **settings})


def test_a_saved_or_decomposed_program_drops_the_same_probabilities(tmp_path):
    program = ol.Program()
    x = program.input("x", ["batch", "time", 4])
    ol.append_backward(ol.sum(ol.sin(ol.self_attention(x, num_heads=2, dropout=0.5, name="a"))))
    program.save(tmp_path / "model.pbtxt")
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 5, 4))}
    expected, *others = (
        ol.Executor(each).step(feeds, ["a.in_proj_weight@grad"])[0]
        for each in (program, ol.load(tmp_path / "model.pbtxt"), program.decompose())
    )
    assert_allclose(others, [expected, expected], atol=1e-5)

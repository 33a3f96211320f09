"""Branches and loops within each other, with default names."""

import copy
import itertools

import numpy as np
import pytest

import oarlock as ol

ROWS = np.array([1, 2], "float32")


def looped(fn, x):
    _, result = ol.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, fn(x)), [0, x], 2)
    return result


# For each construct: a function that builds it, and one that computes it on Python numbers.
BUILD, COMPUTE = 0, 1
CONSTRUCTS = {
    "scan": (
        lambda fn, x: ol.scan(lambda x, row: (fn(x) + row, None), x, ROWS)[0],
        lambda fn, x: fn(fn(x) + 1) + 2,
    ),
    "while": (looped, lambda fn, x: fn(fn(x))),
    "if": (
        lambda fn, x: ol.cond(x > 0, lambda: fn(x), lambda: fn(-x)),
        lambda fn, x: fn(abs(x)),
    ),
}


def nest(kinds, side, x):
    if not kinds:
        return 2 * x
    return CONSTRUCTS[kinds[0]][side](lambda x: nest(kinds[1:], side, x), x)


@pytest.mark.parametrize("kinds", [*itertools.product(CONSTRUCTS, repeat=3)], ids="-".join)
def test_nested_control_flow_runs_and_is_saved(kinds, tmp_path):
    program = ol.Program()
    x = program.input("x", [])
    y = nest(kinds, BUILD, x) + nest(kinds[1:], BUILD, x)
    (gradient,) = ol.gradients(y, x)
    program.save(tmp_path / "model.pbtxt")
    at_1, at_2 = (nest(kinds, COMPUTE, x) + nest(kinds[1:], COMPUTE, x) for x in (1, 2))
    for each in program, ol.load(tmp_path / "model.pbtxt"):
        assert ol.Executor(each).infer({"x": 1}, [y.name, gradient.name]) == [at_1, at_2 - at_1]


def test_a_model_file_nests_scans_with_no_names(tmp_path):
    (tmp_path / "model.pbtxt").write_text("""
        input { name: "s" } input { name: "x" shape: [2, 3] }
        function { name: "inner" input: ["s", "x"] output: "y"
                   op { type: "add" input: ["s", "x"] output: "y" } }
        function { name: "outer" input: ["s", "x"] output: "y"
                   op { type: "scan" input: ["s", "x"] output: "y"
                        attr { name: "body" s: "inner" } } }
        op { type: "scan" input: ["s", "x"] output: "y" attr { name: "body" s: "outer" } }""")
    executor = ol.Executor(ol.load(tmp_path / "model.pbtxt"))
    assert executor.infer({"s": 1, "x": np.arange(6).reshape(2, 3)}, ["y"]) == [16]


def test_a_duplicate_name_is_refused_and_stays_available():
    x = ol.Program().input("x", [])

    def once(fn, x):
        return ol.scan(lambda x, _: (fn(x), None), x, ROWS, name="loop")[0]

    with pytest.raises(ol.Error, match="has this name too"):
        once(lambda x: once(ol.exp, x), x)
    assert once(ol.exp, x).name == "loop"


@pytest.mark.parametrize("derive", [copy.copy, ol.Program.decompose])
def test_new_ops_of_a_copy_share_nothing_with_those_in_its_blocks(derive):
    program = ol.Program()
    x = program.input("x", [1, 64])
    within, _ = ol.cond(
        ol.sum(x) > 0, lambda: (ol.dropout(x), ol.linear(x, units=64)), lambda: (x, x)
    )
    other = derive(program)
    outside, _ = ol.dropout(other["x"]), ol.linear(other["x"], units=64)
    masks = ol.Executor(other).step({"x": np.ones((1, 64))}, [within.name, outside])
    assert (masks[0] != masks[1]).any()
    assert len(other.parameters()) == 4

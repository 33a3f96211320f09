"""Op functions: their signatures, their arguments and their errors."""

import ast
import inspect
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock as ol
from oarlock import _registry

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


def test_every_op_has_a_function_whose_stub_and_docstring_match_it(run):
    stubs = ast.parse(Path(ol.__file__).with_name("ops.pyi").read_text()).body
    stubs = {node.name: node for node in stubs if isinstance(node, ast.FunctionDef)}
    # In a new process, since other tests register ops in this one.
    listed = run(sys.executable, "-c", "import oarlock; print(*oarlock.ops.__all__)").split()
    assert set(stubs) == set(listed) >= {"dropout", "linear", "sum"}
    for name, stub in stubs.items():
        function = getattr(ol, name)
        parameters = [argument.arg for argument in stub.args.args + stub.args.kwonlyargs]
        assert list(inspect.signature(function).parameters) == parameters
        assert function.__name__ == name
        assert ast.get_docstring(stub).strip() == function.__doc__
        assert _registry.schema_of(name).description["summary"] in " ".join(
            function.__doc__.split()
        )


def test_dropouts_signature():
    parameters = inspect.signature(ol.dropout).parameters
    assert list(parameters)[:8] == "x p mode axis seed training generator return_mask".split()
    assert (parameters["p"].default, parameters["mode"].default) == (0.5, "upscale_in_train")


def test_unnamed_ops_are_numbered_by_type():
    x = ol.Program().input("x", [2])
    names = [value.name for value in (ol.relu(x), ol.exp(x), ol.relu(x), ol.relu(x, name="y"))]
    assert names == ["relu_0", "exp_0", "relu_1", "y"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: ol.sum(x, 1, True), X.sum(1, keepdims=True)),
        (lambda x: ol.sum(x, axis=(0, 1)), X.sum()),
        (lambda x: ol.sum(x, axis=None), X.sum()),
        (lambda x: ol.max(x, np.int64(0), np.True_), X.max(0, keepdims=True)),
        (lambda x: ol.reshape(x, -1), X.reshape(-1)),
        (lambda x: ol.reshape(x, np.array([2, 6])), X.reshape(2, 6)),
        (lambda x: ol.reshape(x[0, :1], ()), X[0, 0]),
        (lambda x: ol.transpose(x, (1, 0)), X.T),
        (lambda x: ol.cast(x, np.int32), X.astype(np.int32)),
        (lambda x: ol.concat([x, x], 1), np.concatenate([X, X], 1)),
        (lambda x: ol.concat([x, np.ones((1, 4))]), np.concatenate([X, X[:1] * 0 + 1])),
        (lambda x: ol.add_n(x, x, x), 3 * X),
        (lambda x: ol.split(x, 2, axis=1)[1], X[:, 2:]),
        (lambda x: ol.split(x, [1, 3], axis=1)[1], X[:, 1:3]),
        (lambda x: ol.split(x, 1)[0], X),
        (lambda x: ol.where(x > 5, x, 0), np.where(X > 5, X, 0)),
        (lambda x: ol.where(x > 5, 1, 0.5), np.where(X > 5, 1, 0.5).astype(np.float32)),
        (lambda x: ol.where(x > 5, 1, 0), np.where(X > 5, 1, 0)),
        (lambda x: ol.gather(x, [2, 0], axis=1), X[:, [2, 0]]),
        (lambda x: ol.arange(2, 9, 3), np.arange(2, 9, 3)),
        (lambda x: ol.constant([0.1, 2]), np.float32([0.1, 2])),
        (lambda x: ol.constant(np.float64(0.1)), np.float64(0.1)),
        (lambda x: ol.constant(np.uint8([[1], [2]])), np.uint8([[1], [2]])),
        (lambda x: ol.sqrt(4), np.float32(2)),
    ],
)
def test_arguments_follow_numpy(compute, function, expected):
    same(compute(function, X), expected)


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (lambda x, w: ol.linear(x, units=3, name="fc"), ["fc.weight", "fc.bias"]),
        (lambda x, w: ol.linear(x, 3, name="fc"), ["fc.weight", "fc.bias"]),
        (lambda x, w: ol.linear(x, 3, False, name="fc"), ["fc.weight"]),
        (lambda x, w: ol.linear(x, units=3, bias=False), ["linear_0.weight"]),
        (lambda x, w: ol.linear(x, w, name="fc"), ["fc.bias"]),
        (lambda x, w: ol.linear(x, w, None), []),
        (lambda x, w: ol.linear(x, w, w[:, 0]), []),
        (lambda x, w: ol.linear(x, np.ones((3, 4)), np.ones(3)), []),
    ],
)
def test_a_layer_creates_the_parameters_that_it_is_not_given(function, parameters):
    program = ol.Program()
    y = function(program.input("x", [-1, 4]), program.input("w", [3, 4]))
    assert y.shape == ("batch", 3)
    assert [parameter.name for parameter in program.parameters()] == parameters


def test_reuse_shares_a_layers_parameters():
    program = ol.Program()
    x = ol.linear(program.input("x", [-1, 4]), units=4, name="fc")
    with pytest.raises(ol.ProgramError, match="set reuse"):
        ol.linear(x, units=4, name="fc")
    ol.linear(x, units=4, name="fc", reuse=True)
    assert len(program.parameters()) == 2


def test_dropout_takes_values_for_p_and_seed_and_returns_its_mask(compute):
    ones = np.ones(1000, np.float32)
    y, mask = compute(lambda x: ol.dropout(x, 0.75, seed=7, return_mask=True), ones)
    same(y, 4 * mask.astype(np.float32))
    assert 200 < mask.sum() < 300
    fed = compute(lambda x, p, s: ol.dropout(x, p, seed=s), ones, np.array(0.75), np.array(7))
    same(fed, y)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x @ x, r'matmul "matmul_0": \[3, 4\] x \[3, 4\]: inner sizes differ'),
        (lambda x: ol.linear(x, unit=3), 'unknown attribute "unit".*units'),
        (lambda x: ol.linear(x, units=2.5), '"units" takes int, not float'),
        (lambda x: ol.linear(x, units=2**64), "outside"),
        (lambda x: ol.add(x), 'input "y" is missing'),
        (lambda x: ol.relu(x, x), "too many arguments"),
        (lambda x: ol.sum(x, 0, axis=1), '"axis" is given twice'),
        (lambda x: ol.sum(x, axis=x), "must be known when the op is built"),
        (lambda x: ol.reshape(x, [6.0, 2]), "takes ints, not floats"),
        (lambda x: ol.dropout(x, 1.5), r"p 1.5 is outside \[0, 1\]"),
        (lambda x: ol.cast(x, "float33"), "float33 is not an element type"),
        (lambda x: x + ol.cast(x, "float64"), "float32.*float64"),
        (lambda x: ol.cast(x, "int32") * 0.5, "0.5 does not fit"),
        (lambda x: ol.cast(x, "uint8") + 256, "cannot hold 256"),
        (lambda x: x + "1", "must hold real numbers"),
        (lambda x: x + [x, x], "must hold real numbers"),  # noqa: RUF005
        (lambda x: ol.relu(x, name="a\0b"), "NUL"),
        (lambda x: ol.relu(x, name="x"), "already given"),
        (lambda x: x + ol.Program().input("x", [3, 4]), "another program"),
        (lambda x: x[3], "index 3 is outside axis 0"),
    ],
)
def test_an_error_names_the_line_that_made_the_op(function, cause):
    program = ol.Program()
    x = program.input("x", [3, 4])
    with pytest.raises(ol.ProgramError, match=cause) as caught:
        function(x)
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}: ")
    assert ol.relu(x).name == "relu_0"


def test_a_failed_step_names_the_line_too():
    program = ol.Program()
    line = inspect.currentframe().f_lineno + 1
    y = program.input("table", [3])[program.input("i", [2], "int64")]
    with pytest.raises(ol.StepError, match=f"ops_test.py:{line}: .*index 3"):
        ol.Executor(program).step({"table": [1, 2, 3], "i": [0, 3]}, [y])


def test_an_op_with_no_inputs_goes_to_the_program_last_built_on():
    first, second = ol.Program(), ol.Program()
    assert ol.arange(3).program is second
    first.input("x", [3])
    assert ol.arange(3).program is first
    assert ol.is_training(program=second).program is second
    del first, second
    with pytest.raises(ol.ProgramError, match="create a Program first"):
        ol.arange(3)


def test_an_op_that_c_registers_later_gets_a_function(compute, load_c):
    with pytest.raises(AttributeError, match='"linaer".*linear'):
        ol.linaer  # noqa: B018
    plug_in = load_c("""
#include <oarlock.h>
static void twice(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  outputs[0] = OAR_OP(b, "add", OAR_INPUTS(oar_op_input(op, 0), oar_op_input(op, 0)));
}
int start(void) {
  oar_op_def *def = oar_op_def_create("twice", "x + x.", NULL);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_output(def, "result");
  oar_op_def_set_decomposition(def, twice);
  return oar_op_def_register(def) == NULL;
}""")
    assert plug_in.start()
    same(compute(ol.twice, X), 2 * X)


def test_a_sparse_embedding_in_a_registered_op_makes_its_table_lazy(load_c):
    plug_in = load_c("""
#include <oarlock.h>
static void look_up(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  outputs[0] = OAR_OP(b, "embedding", OAR_INPUTS(oar_op_input(op, 0), oar_op_input(op, 1)),
                      OAR_ATTRIBUTES(OAR_FLAG("sparse", true)));
}
int start(void) {
  oar_op_def *def = oar_op_def_create("look_up", "A sparse embedding.", NULL);
  oar_op_def_add_input(def, "ids", false);
  oar_op_def_add_input(def, "table", false);
  oar_op_def_add_output(def, "rows");
  oar_op_def_set_decomposition(def, look_up);
  return oar_op_def_register(def) == NULL;
}""")
    assert plug_in.start()
    program = ol.Program()
    ids = program.input("ids", [2], "int64")
    outer, inner = (program.parameter(name, shape=[5, 3], init=1) for name in ("outer", "inner"))
    start = ol.sum(ol.look_up(ids, outer))
    loss, _ = ol.scan(lambda total, i: (total + ol.sum(ol.look_up(i, inner)), None), start, ids)
    ol.SGD(0.25, weight_decay=1).minimize(loss)
    executor = ol.Executor(program)
    executor.step({"ids": [1, 3]})
    for name in "outer", "inner":
        assert executor.state[name][:, 0].tolist() == [1, 0.5, 1, 0.5, 1]


def test_ops_are_listed_before_their_first_use(run):
    code = "import oarlock; assert 'relu' in dir(oarlock); from oarlock import *; relu, Program"
    run(sys.executable, "-c", f"{code}; assert oarlock.relu is oarlock.ops.relu is relu")

"""What loading does beyond computing each operator: names, weights, training, sizes and errors."""

import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper, parser

import oarlock as ol

rng = np.random.default_rng(0)


def model_of(text, opset=18, **initializers):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n'
    model = parser.parse_model(f"{header} model {text}")
    for name, array in initializers.items():
        array = array if isinstance(array, np.ndarray) else np.float32(array)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def executor_of(model, **options):
    program, state = ol.onnx.load(model, **options)
    return ol.Executor(program, state=state, threads=1)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def perceptron():
    text = """(float[n, 3] x) => (float[n, 2] y) {
        z = Gemm<transB = 1>(x, w, b)
        h = Clip(z, low, high)
        y = MatMul(h, v)
    }"""
    return model_of(text, w=normal(4, 3), b=normal(4), v=normal(4, 2), low=0, high=6)


def test_layers_keep_the_files_names_and_clip_bounds_are_not_trained():
    program, state = ol.onnx.load(perceptron())
    assert program.op_types() == ["linear", "clip", "matmul"]
    assert list(program) == ["x", "w", "b", "z", "h", "v", "y"]
    assert [each.name for each in program.parameters()] == list(state) == ["w", "b", "v"]
    assert [(each.name, each.shape) for each in program.outputs] == [("y", ("batch", 2))]


def test_the_files_names_win_over_those_of_intermediate_values(tmp_path):
    text = """(float[2] x) => (float[2] abs_0, float[2] same, float[2] x) {
        soft = Softsign(x)
        abs_0 = Add(soft, add_0)
        same = Identity(abs_0)
    }"""
    program, state = ol.onnx.load(model_of(text, add_0=[10, 20]))
    program.save(tmp_path / "model.pbtxt")
    executor = ol.Executor(ol.load(tmp_path / "model.pbtxt"), state=state)
    results = executor.infer({"x": [1, -3]}, ["soft", "abs_0", "same"])
    assert_array_equal(results, [[0.5, -0.75], [10.5, 19.25], [10.5, 19.25]])


@pytest.mark.parametrize(("opset", "probability"), [(9, 1 / 6), (11, 1 / 6), (13, 1 / 3)])
def test_softmax_means_what_its_opset_says(opset, probability):
    model = model_of("(float[1, 2, 3] x) => (float[1, 2, 3] y) { y = Softmax(x) }", opset)
    (y,) = executor_of(model).infer({"x": np.zeros((1, 2, 3))}, "y")
    assert_allclose(y, np.full((1, 2, 3), probability), rtol=1e-6)


# Cases that ONNX's node tests lack: older versions of operators, and rarer attributes. Each has an
# opset, the input's shape, the nodes, and the shapes of the weights.
AS_ONNX_RUNTIME = [
    (11, (2, 1, 4), "a = Squeeze<axes = [1]>(x) y = Unsqueeze<axes = [0, -1]>(a)", {}),
    (11, (2, 5), "a, y = Split<axis = 1, split = [2, 3]>(x)", {}),
    (11, (2, 3, 4), "a = ReduceSum<axes = [1]>(x) y = ReduceMax<axes = [0], keepdims = 0>(a)", {}),
    (11, (2, 3, 4), "a = LogSoftmax<axis = 1>(x) y = Hardmax<axis = 1>(a)", {}),
    (11, (2, 3), "y = Dropout<ratio = 0.3>(x)", {}),
    (18, (2, 4, 3), "y = GroupNormalization<num_groups = 2>(x, w, b)", {"w": (2,), "b": (2,)}),
    (18, (2, 4, 7), "y = Conv<group = 2, pads = [2, 0], strides = [2]>(x, w)", {"w": (6, 2, 3)}),
    (
        18,
        (2, 2, 5, 4, 6),
        "y = Conv<pads = [1, 0, 2, 2, 1, 0], strides = [2, 1, 2], dilations = [2, 1, 1]>(x, w, b)",
        {"w": (3, 2, 2, 3, 2), "b": (3,)},
    ),
    (
        18,
        (2, 2, 3, 4, 2),
        "y = ConvTranspose<pads = [1, 0, 1, 0, 1, 0], strides = [2, 1, 3]>(x, w, b)",
        {"w": (2, 3, 3, 2, 2), "b": (3,)},
    ),
    (
        18,
        (2, 2, 3, 2, 2),
        """y = ConvTranspose<strides = [3, 1, 2], dilations = [2, 1, 1], pads = [0, 0, 0, 1, 0, 0],
                             output_padding = [2, 0, 1]>(x, w)""",
        {"w": (2, 3, 3, 2, 2)},
    ),
    (18, (2, 3, 5, 4), "y, i = MaxPool<kernel_shape = [2, 3], pads = [1, 2, 0, 2]>(x)", {}),
    (
        18,
        (2, 3, 5, 4),
        "a, i = MaxPool<kernel_shape = [2, 2]>(x) y = Cast<to = 1>(i)",
        {},
    ),
    (18, (2, 3, 4), 'y = Einsum<equation = "bij,jk,ik->kb">(x, w, v)', {"w": (4, 5), "v": (3, 5)}),
    (
        18,
        (5, 2, 3),
        """n = Constant<value = int32[2] {3, 5}>()
        y = GRU<hidden_size = 2, direction = "bidirectional",
                linear_before_reset = 1>(x, w, r, b, n)""",
        {"w": (2, 6, 3), "r": (2, 6, 2), "b": (2, 12)},
    ),
    (
        18,
        (5, 2, 3),
        """n = Constant<value = int32[2] {3, 5}>()
        y = GRU<hidden_size = 2, direction = "reverse", clip = 0.7,
                activations = ["HardSigmoid", "Softsign"], activation_alpha = [0.3],
                activation_beta = [0.4]>(x, w, r, b, n)""",
        {"w": (1, 6, 3), "r": (1, 6, 2), "b": (1, 12)},
    ),
    (
        18,
        (5, 2, 3),
        'y = LSTM<hidden_size = 2, direction = "bidirectional", input_forget = 1>(x, w, r, b)',
        {"w": (2, 8, 3), "r": (2, 8, 2), "b": (2, 16)},
    ),
    (
        18,
        (2, 3),
        """n = Constant<value = int64 {9}>() go = Constant<value = bool {1}>()
        y = Loop<body = body (int64 i, bool c, float[2, 3] a) => (bool again, float[2, 3] b) {
            b = Mul(a, w) two = Constant<value = int64 {2}>() again = Less(i, two)
        }>(n, go, x)""",
        {"w": (3,)},
    ),
    *[  # The trip count ends the loop, or there is none, or there is no real one.
        (
            18,
            (2, 3),
            f"""n = Constant<value = int64 {{{count}}}>() go = Constant<value = bool {{1}}>()
            y = Loop<body = body (int64 i, bool c, float[2, 3] a) => (bool again, float[2, 3] b) {{
                b = Add(a, w) six = Constant<value = int64 {{6}}>() again = Less(i, six)
            }}>({given}, go, x)""",
            {"w": (3,)},
        )
        for count, given in [(4, "n"), (0, '""'), (2**63 - 1, "n")]
    ],
]


@pytest.mark.parametrize(("opset", "shape", "nodes", "weights"), AS_ONNX_RUNTIME)
def test_an_imported_graph_agrees_with_onnx_runtime(opset, shape, nodes, weights):
    weights = {name: normal(*sizes) for name, sizes in weights.items()}
    model = model_of(f"(float{list(shape)} x) => (float[] y) {{ {nodes} }}", opset, **weights)
    feeds = {"x": normal(*shape)}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(["y"], feeds)
    assert_allclose(executor_of(model).infer(feeds, "y")[0], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("opset", "node"),
    [(11, "Dropout<ratio = 0.25>(x)"), (13, "Dropout(x, p)"), (13, "Dropout(x, p, on)")],
)
def test_dropout_drops_only_in_training_mode(opset, node):
    text = f"(float[n] x) => (float[n] y) {{ y = {node} }}"
    executor = executor_of(model_of(text, opset, p=0.25, on=np.array(True)))
    feeds = {"x": np.full(4096, 3)}
    (first,), (second,) = executor.step(feeds, "y"), executor.step(feeds, "y")
    assert set(first) == {0, 4}
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.03)
    assert not np.array_equal(first, second)
    assert_array_equal(executor.infer(feeds, "y")[0], feeds["x"])


def test_each_batch_norm_updates_statistics_of_its_own_which_no_optimizer_touches():
    text = """(float[n, 1] x) => (float[n, 1] y, float[n, 1] z) {
        y = BatchNormalization<momentum = 0.9>(x, scale, bias, mean, var)
        z = BatchNormalization<momentum = 0.5>(x, scale, bias, mean, var)
    }"""
    program, state = ol.onnx.load(model_of(text, scale=[1], bias=[0], mean=[0], var=[1]))
    assert [each.name for each in program.parameters()] == ["scale", "bias"]
    executor, feeds = ol.Executor(program, state=state), {"x": [[1], [3]]}
    assert_allclose(executor.infer(feeds, "y")[0], [[1], [3]], rtol=1e-4)
    assert_allclose(executor.step(feeds, ["y", "z"]), [[[-1], [1]]] * 2, rtol=1e-4)
    names = "mean", "var", "z.running_mean", "z.running_var"
    assert_allclose([executor.state[name][0] for name in names], [0.2, 1.1, 1, 1.5], rtol=1e-6)


def test_shape_arithmetic_leaves_no_ops_and_the_batch_stays_dynamic():
    text = """(float[n, 2, 6] x) => (float[n, 3, 4] y) {
        sizes = Shape(x)
        zero = Constant<value = int64[1] {0}>()
        rows = Gather(sizes, zero)
        last = Shape<start = -1>(x)
        two = Constant<value = int64[1] {2}>()
        half = Div(last, two)
        four = Mul(two, two)
        shape = Concat<axis = 0>(rows, half, four)
        y = Reshape(x, shape)
    }"""
    program, _ = ol.onnx.load(model_of(text))
    assert program.op_types() == ["reshape"]
    assert program["y"].shape == ("batch", 3, 4)
    x = normal(5, 2, 6)
    (y,) = ol.Executor(program, devices=["cpu", "cpu"]).infer({"x": x}, "y")
    assert_array_equal(y, x.reshape(5, 3, 4))


def test_dynamic_sizes_keep_their_names_except_the_batch_size():
    model = model_of("(float[steps, batch_size, ?, m] x) => (float[] y) { y = Relu(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "2*m + 1"
    program, _ = ol.onnx.load(model)
    assert program["x"].shape == ("steps", "batch", "x.shape[2]", "_2_m___1")


def test_a_truncated_and_frozen_model_joins_an_existing_program():
    program = ol.Program()
    x = 2 * program.input("raw", ["batch", 3])
    same, state = ol.onnx.load(perceptron(), inputs={"x": x}, outputs="h", frozen="w*")
    assert same is program
    assert [each.name for each in program.inputs + program.parameters()] == ["raw", "b"]
    raw = normal(5, 3)
    (h,) = ol.Executor(program, state=state).infer({"raw": raw}, "h")
    assert_allclose(h, np.clip(2 * raw @ state["w"].T + state["b"], 0, 6), atol=1e-5)


def test_a_models_own_functions_are_inlined_with_their_attributes():
    text = """(float[2] x) => (float[2] y) { h = local.Leak<slope = 0.5>(x) y = local.Leak(h) }
    <domain: "local", opset_import: ["": 18]>
    Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    assert_array_equal(executor_of(model_of(text)).infer({"x": [-8, 3]}, "y")[0], [-1, 3])


def test_a_function_that_calls_itself_is_refused():
    text = """(float[2] x) => (float[2] y) { y = local.Again(x) }
    <domain: "local", opset_import: ["local": 1]> Again (a) => (b) { b = local.Again(a) }"""
    with pytest.raises(ol.ProgramError, match="Again 'y': Again 'b': the function calls itself"):
        ol.onnx.load(model_of(text))


def test_pytorchs_literals_buffers_and_masks_are_not_trained():
    text = """(float[2] x) => (float[2] y) {
        a = Mul(x, scale) b = Mul(a, val_1) c = Add(b, table) d = Add(c, val_2) y = Add(d, val_3)
    }"""
    model = model_of(text, scale=2, val_1=0.5, table=[1, 2], val_2=[0, -np.inf], val_3=[3, 4])
    for name, role in ("scale", "PARAMETER"), ("table", "BUFFER"):
        key = "pkg.torch.export.graph_signature.InputSpec.kind"
        model.graph.value_info.add(name=name).metadata_props.add(key=key, value=role)
    program, state = ol.onnx.load(model)
    assert [each.name for each in program.parameters()] == ["scale", "val_3"]
    assert list(state) == ["scale", "table", "val_2", "val_3"]


def test_external_data_is_found_beside_the_file_and_its_absence_is_reported(tmp_path):
    model, path = perceptron(), tmp_path / "model.onnx"
    _, expected = ol.onnx.load(model)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    np.testing.assert_equal(ol.onnx.load(path)[1], expected)
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(ol.FileError, match="model.onnx: its external data"):
        ol.onnx.load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ol.FileError, match="model.onnx: its external data .*weights.bin"):
        ol.onnx.load(path)


def test_one_error_lists_every_unsupported_operator_that_is_needed():
    text = """(float[2, 2] x, bool c) => (float[] y) {
        a = Det(x)
        b = other.Mystery(a)
        unused = Unique(x)
        y = If<then_branch = t () => (float[] p) { p = NonZero(b) },
               else_branch = e () => (float[] q) { q = Det(x) }>(c)
    }"""
    with pytest.raises(
        ol.ProgramError, match="unsupported operators: Det, NonZero, other.Mystery$"
    ):
        ol.onnx.load(model_of(text))


@pytest.mark.parametrize(
    ("inputs", "nodes", "options", "message"),
    [
        ("float[2, 3] x", "y = MatMul(x, x)", {}, "MatMul 'y': matmul .*inner sizes differ"),
        ("float[2] x", "y = Add(x, z)", {}, "Add 'y': no input, .* gives 'z'"),
        ("float[2] x", "y = Relu<slope = 1>(x)", {}, "no attribute 'slope'"),
        ("float[2] x", "y = Concat(x, x)", {}, "attribute 'axis' is missing"),
        ("float[2] x", 'y = Elu<alpha = "big">(x)', {}, "attribute 'alpha' must be FLOAT"),
        ("float[2] x", "y = Div(x)", {}, "Div 'y': the operator takes 2 inputs, not 1"),
        ("float[2] x", "y = Cast<to = 3>(x)", {}, "element type int8 is not supported"),
        ("int16[2] x", "y = Relu(x)", {}, "input 'x': element type int16 is not supported"),
        ("float[] x", "y = Relu(x)", {}, "input 'x': the file gives it no shape"),
        ("float[2] x, int64[1] s", "y = Reshape(x, s)", {}, "computed from 's': give `inputs`"),
        ("float[2] x", "y = Relu(x)", {"inputs": {"z": 1}}, "no input 'z', only 'x'"),
        ("float[2] x", "y = Relu(x)", {"outputs": "z"}, "gives 'z'"),
        ("float[2] x", "y = Relu(x)", {"frozen": "w*"}, "no weight matches 'w\\*'"),
    ],
)
def test_an_error_names_the_file_and_the_node(inputs, nodes, options, message, tmp_path):
    onnx.save(model_of(f"({inputs}) => (float[] y) {{ {nodes} }}"), tmp_path / "bad.onnx")
    with pytest.raises(ol.Error, match=f"bad.onnx: .*{message}"):
        ol.onnx.load(tmp_path / "bad.onnx", **options)


@pytest.mark.parametrize(
    ("node", "indices", "message"),
    [
        ("GatherElements<axis = 1>(x, i)", [[2], [0]], "index 2 .*is outside an axis of size 2"),
        ("ScatterElements(x, i, u)", [[1], [1]], "is written twice"),
    ],
)
def test_a_bad_index_fails_the_step(node, indices, message):
    text = f"(float[2, 2] x, int64[2, 1] i) => (float[] y) {{ y = {node} }}"
    with pytest.raises(ol.StepError, match=message):
        executor_of(model_of(text, u=[[1], [2]])).infer({"x": normal(2, 2), "i": indices}, "y")


def test_a_file_that_is_truncated_or_is_not_a_model_is_refused(tmp_path):
    path, whole = tmp_path / "model.onnx", perceptron().SerializeToString()
    with pytest.raises(ol.FileError, match="model.onnx: No such file"):
        ol.onnx.load(path)
    for contents in b"", whole[: len(whole) // 2], b'input { name: "x" }', b"PK\3\4" + bytes(60):
        path.write_bytes(contents)
        with pytest.raises(ol.ProgramError, match="model.onnx: this is not an ONNX model"):
            ol.onnx.load(path)


def test_without_the_onnx_package_the_extra_is_named():
    code = "import sys; sys.modules['onnx'] = None; import oarlock as ol; ol.onnx"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert re.search(r"ModuleNotFoundError: .*oarlock\[onnx\]", done.stderr)


def test_a_program_does_not_run_without_its_weights(tmp_path):
    program, state = ol.onnx.load(perceptron())
    program.save(tmp_path / "model.pbtxt")
    feeds = {"x": normal(2, 3)}
    for each in program, ol.load(tmp_path / "model.pbtxt"):
        with pytest.raises(ol.Error, match="state=.*--init-from"):
            ol.Executor(each).infer(feeds, "y")
        assert ol.Executor(each, state=state).infer(feeds, "y")[0].shape == (2, 2)


def test_nothing_is_saved_over_the_files_that_a_model_came_from(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(perceptron(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    executor = executor_of(path)
    for name in "model.onnx", "w.bin":
        before = (tmp_path / name).read_bytes()
        with pytest.raises(ol.Error, match=name):
            executor.save(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(
    "nodes",
    [
        "s = SplitToSequence<axis = 1>(x, two) y = SequenceAt(s, last)",
        "s = SplitToSequence<axis = -1>(x, lengths) t = Identity(s) y = SequenceAt(t, last)",
        "s = SplitToSequence<axis = 1, keepdims = 0>(x) y = SequenceAt(s, two)",
        """s = SplitToSequence<axis = 1>(x) t = SequenceErase(s, two) u = SequenceErase(t)
        v = SequenceInsert(u, x, last) y = ConcatFromSequence<axis = 1>(v)""",
        "s = SequenceConstruct(x, x) n = SequenceLength(s) y = Gather<axis = 1>(x, n)",
        """none = SequenceEmpty() go = Constant<value = bool {1}>()
        s = Loop<body = body (int64 i, bool c, seq(float[n]) a) => (bool again, seq(float[n]) b) {
            column = Gather<axis = 1>(x, i) b = SequenceInsert(a, column) again = Identity(c)
        }>(two, go, none)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(s)""",
    ],
)
def test_sequences_are_as_in_onnx_runtime(nodes):
    integers = {"two": np.array(2), "last": np.array(-1), "lengths": np.array([1, 4])}
    model = model_of(f"(float[n, 5] x) => (float[] y) {{ {nodes} }}", **integers)
    feeds = {"x": normal(3, 5)}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(["y"], feeds)
    assert_array_equal(executor_of(model).infer(feeds, "y")[0], expected, strict=True)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = SequenceAt(s, two)", "no position 2 in a sequence of 2 tensors"),
        ("y = SequenceAt(s, i)", "computed from 'i': give `inputs`"),
        ("y = SequenceAt(x, two)", "input 'x' must be a sequence"),
        ("y = Relu(s)", "input 's' is a sequence"),
        ("y = Identity(s)", "'y' is a sequence"),
        ("t = SplitToSequence(x, two) y = SequenceAt(t, two)", "size batch is dynamic"),
    ],
)
def test_a_sequence_must_be_static(nodes, message):
    text = f"(float[n] x, int64 i) => (float[] y) {{ s = SequenceConstruct(x, x) {nodes} }}"
    with pytest.raises(ol.ProgramError, match=message):
        ol.onnx.load(model_of(text, two=np.array(2)))


def test_statistics_that_a_file_shares_with_a_weight_do_not_move_it():
    text = """(float[n, 1] x) => (float[n, 1] y) {
        h = BatchNormalization(x, scale, bias, zero, var)
        y = Add(h, zero)
    }"""
    executor = executor_of(model_of(text, scale=[1], bias=[0], zero=[0], var=[1]))
    executor.step({"x": [[1], [3]]}, "y")
    assert_allclose([executor.state["zero"], executor.state["h.running_mean"]], [[0], [0.2]])

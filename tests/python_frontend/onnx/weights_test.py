"""However PyTorch exports a model, the imported program trains the same parameters as it does."""

import copy
import warnings

import onnx
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import oarlock as ol
from oarlock import _walk

TRAINING = torch.onnx.TrainingMode.TRAINING
EXPORTERS = {
    "default": {"verbose": False},
    "unoptimized": {"optimize": False, "verbose": False},
    "older": {"dynamo": False},
    "older, unfolded": {"dynamo": False, "do_constant_folding": False, "training": TRAINING},
}
# The newer exporter takes seconds for each model.
SLOW = pytest.param("unoptimized", marks=pytest.mark.full)
MOST_EXPORTERS = ["default", SLOW, "older", "older, unfolded"]


def exported(model, x, exporter, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model, (x,), path, input_names=["x"], output_names=["y"], **EXPORTERS[exporter]
        )
    return path


def assert_trains_alike(model, x, program, state):
    """A weight that is wrongly shared, split, frozen or trained makes the outputs diverge."""
    ol.SGD(learning_rate=0.05).minimize(ol.mean(ol.square(program["y"] - 1)))
    executor = ol.Executor(program, state=state, threads=1)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(4):
        expected = model(x)
        assert_allclose(executor.step({"x": x}, "y")[0], expected.detach(), atol=2e-5)
        optimizer.zero_grad()
        (expected - 1).square().mean().backward()
        optimizer.step()
    return executor


class EqualAndSharedWeights(nn.Module):
    """Weights that are equal without being shared, and weights that are shared."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.head.weight = self.embedding.weight
        self.first, self.second, self.reused, self.beside = (nn.LayerNorm(4) for _ in range(4))
        self.plain = nn.LayerNorm(4, elementwise_affine=False)
        self.linear = nn.Linear(4, 4)
        self.clone = copy.deepcopy(self.linear)
        self.convolution = nn.Conv1d(4, 4, 1)
        nn.init.zeros_(self.convolution.bias)
        self.groups = nn.Sequential(nn.GroupNorm(2, 4), nn.PReLU(), nn.GroupNorm(2, 4), nn.PReLU())

    def forward(self, ids):
        x = self.second(self.linear(self.first(self.embedding(ids))))
        x = self.reused(self.clone(self.linear(self.plain(x))))
        x = self.reused(x).tanh() + self.beside(x)
        x = self.groups(self.convolution(x.transpose(1, 2))).transpose(1, 2)
        left, right = x.split(2, dim=2)
        return self.head(torch.cat([right, left * 0.25], 2))


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_equal_weights_train_separately_and_shared_ones_together(exporter, tmp_path):
    torch.manual_seed(0)
    model, x = EqualAndSharedWeights().eval(), torch.randint(5, (3, 6))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PyTorch's older exporter")
        program, state = ol.onnx.load(exported(model, x, exporter, tmp_path / "model.onnx"))
    assert len(program.parameters()) == len(list(model.parameters()))
    assert {"second.weight", "second.bias", "convolution.bias"} <= set(state)
    assert_trains_alike(model, x, program, state)


class BuffersAndLiterals(nn.Module):
    """Buffers and literals that equal parameters, and parameters in unusual places."""

    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(4), nn.Linear(4, 4)
        self.half_of, self.power, self.top = (
            nn.Parameter(torch.tensor(x)) for x in (0.5, 3.0, 0.7)
        )
        self.scale, self.other_scale = nn.Parameter(torch.ones(4)), nn.Parameter(torch.ones(4))
        self.token = nn.Parameter(torch.zeros(1, 1, 4))
        self.register_buffer("ones", torch.ones(4))
        self.register_buffer("table", torch.randn(1, 4))

    def forward(self, x):
        x = (self.norm(x) * self.ones + self.table.T[:, 0]) * self.half_of + 0.5
        x = (x * self.scale.view(1, 4)).sin() * self.other_scale.view(1, 4)
        x = torch.cat([self.token.expand(8, 1, 4), x[:, None]], 1).sin().sum(1)
        return self.linear(x).sigmoid().clamp(max=self.top) ** self.power


@pytest.mark.parametrize("exporter", ["default", SLOW])
def test_the_newer_exporter_says_what_is_a_parameter(exporter, tmp_path):
    torch.manual_seed(0)
    model, x = BuffersAndLiterals().eval(), torch.randn(8, 4)
    path = exported(model, x, exporter, tmp_path / "model.onnx")
    program, state = ol.onnx.load(path)
    assert len(program.parameters()) == len(list(model.parameters()))
    assert_trains_alike(model, x, program, state)


class Clamps(nn.Module):
    def forward(self, x):
        a, b, c, d, e, f = x.unbind()
        clamps = a.clamp(min=0), b.clamp(max=0.0), c.clamp(0, 6), d.clamp_min(0)
        return torch.stack([*clamps, nn.functional.relu6(e), f.maximum(torch.zeros(()))])


@pytest.mark.parametrize("exporter", MOST_EXPORTERS)
def test_clamp_has_no_gradient_on_a_bound_where_maximum_has_half(exporter, tmp_path):
    x = torch.tensor([-1.0, 0, 1, 6]).repeat(6, 1)
    program, _ = ol.onnx.load(exported(Clamps().eval(), x, exporter, tmp_path / "model.onnx"))
    gradient = ol.gradients(program["y"], "x")
    Clamps()(x.requires_grad_()).sum().backward()
    assert x.grad[:, 1].tolist() == [0, 0, 0, 0, 0, 0.5]
    assert_array_equal(ol.Executor(program).infer({"x": x.detach()}, gradient)[0], x.grad)


def test_detach_stops_the_gradient(tmp_path):
    class Rounding(nn.Module):
        def forward(self, x):
            return x + (x.round() - x).detach()

    x = torch.tensor([0.3, 1.8])
    program, _ = ol.onnx.load(exported(Rounding().eval(), x, "unoptimized", tmp_path / "m.onnx"))
    fetches = ["y", *ol.gradients(program["y"], "x")]
    assert_array_equal(ol.Executor(program).infer({"x": x}, fetches), [[0, 2], [1, 1]])


def test_each_layer_gets_its_own_uniform_weight_in_a_file_without_metadata():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18], producer_name: "pytorch">
        m (float[n, 2] x) => (float[n, 2] y) <float[2] ones = {1, 1}, float[2] tied = {1, 2}> {
            h = LayerNormalization(x, ones, tied)
            y = LayerNormalization(h, ones, tied)
        }""")
    assert list(ol.onnx.load(model)[1]) == ["ones", "tied", "y.weight"]
    model.producer_name = "oarlock"
    assert list(ol.onnx.load(model)[1]) == ["ones", "tied"]


class Buffers(nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.linear = nn.Parameter(torch.randn(4)), nn.Linear(4, 4)
        for name in "unknown", "running_mean", "later":
            self.register_buffer(name, torch.randn(4))

    def forward(self, x):
        return self.linear((x - self.running_mean) * self.later + self.unknown + self.token)


def test_the_older_exporters_buffers_are_left_untrained_or_listed(tmp_path):
    model, x = Buffers(), torch.randn(8, 4)
    path = exported(model, x, "older", tmp_path / "model.onnx")
    with pytest.warns(UserWarning, match="weights and biases: unknown, token\\. Name") as caught:
        ol.onnx.load(path)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="weights and biases: token\\. Name"):
        program, state = ol.onnx.load(path, frozen="unknown")
    assert_trains_alike(model, x, program, state)


def trunk_and_head():
    """The blocks are copies, so that their weights are equal once the batch norms are folded."""
    block = nn.Sequential(nn.Conv1d(4, 4, 1, bias=False), nn.BatchNorm1d(4), nn.Tanh())
    nn.init.ones_(block[1].bias)
    norms = nn.BatchNorm1d(4), nn.BatchNorm1d(4, affine=False)
    trunk = nn.Sequential(block, copy.deepcopy(block), *norms, nn.Linear(6, 6))
    model = nn.Sequential()
    model.trunk, model.head = trunk, nn.Linear(6, 2)
    return model.eval()


@pytest.mark.parametrize("exporter", MOST_EXPORTERS)
def test_a_frozen_trunk_stays_as_it_is_whatever_its_weights_are_called(exporter, tmp_path):
    torch.manual_seed(0)
    model, x = trunk_and_head(), torch.randn(8, 4, 6) + 2
    path = exported(copy.deepcopy(model), x, exporter, tmp_path / "model.onnx")
    if exporter == "older, unfolded":  # Tracing in training mode moved the statistics.
        model.load_state_dict({n: torch.tensor(a) for n, a in ol.onnx.load(path)[1].items()}, False)
    program, state = ol.onnx.load(path, frozen="trunk.*")
    assert len(program.parameters()) == 2
    model.trunk.requires_grad_(False)
    executor = assert_trains_alike(model, x, program, state)
    for name in state.keys() - {each.name for each in program.parameters()}:
        assert_array_equal(executor.state[name], state[name])


def test_a_batch_norm_that_is_called_twice_has_one_set_of_statistics(tmp_path):
    norm = nn.BatchNorm1d(4)
    model, x = nn.Sequential(norm, nn.Tanh(), norm).eval(), torch.randn(8, 4)
    program, state = ol.onnx.load(exported(model, x, "older", tmp_path / "model.onnx"))
    executor = assert_trains_alike(model.train(), x, program, state)
    assert_allclose(executor.infer({"x": x}, "y")[0], model.eval()(x).detach(), atol=2e-5)


class Arithmetic(nn.Module):
    """Fresh parameters that one call reads several times, a padding row, and half-used splits."""

    def __init__(self):
        super().__init__()
        self.scale, self.gate = nn.Parameter(torch.zeros(4)), nn.Parameter(torch.full((4,), 0.5))
        self.embedding = nn.Embedding(3, 4, padding_idx=0)

    def forward(self, ids):
        x = self.embedding(ids) + nn.functional.softplus(self.scale) * self.gate.clamp(0, 1)
        return x.chunk(2, 1)[0].exp().chunk(2, 1)[0]


class Rows(nn.Module):
    """Gathers and scatters whose indices are expanded along rows, after a sparse embedding."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 6, sparse=True)

    def forward(self, ids):
        x = self.embedding(ids).view(5, 3, 2)
        total = x.new_zeros(4, 3, 2).scatter_add(0, ids.view(5, 1, 1).expand_as(x), x)
        return total.gather(1, (ids[:4] % 3).view(4, 1, 1).repeat(1, 2, 2))


def test_expanded_indices_move_whole_rows_and_a_sparse_embedding_stays_sparse(tmp_path):
    model, ids = Rows(), torch.tensor([3, 0, 3, 1, 2])
    program, state = ol.onnx.load(exported(model, ids, "unoptimized", tmp_path / "model.onnx"))
    ops = {op.type: op for op in _walk.ancestry([program["y"]])}
    assert ops["embedding"]["sparse"]
    assert ops["scatter_add"].inputs[1].shape == (5,)
    assert ops["gather"].inputs[1].shape == (4, 2)
    assert_trains_alike(model, ids, program, state)


class OwnLoss(nn.Linear):
    def forward(self, x):
        return nn.functional.nll_loss(super().forward(x).log_softmax(-1), x.argmax(1))


def test_nll_loss_after_log_softmax_is_a_cross_entropy(tmp_path):
    model, x = OwnLoss(3, 4), torch.eye(3)
    program, state = ol.onnx.load(exported(model, x, "unoptimized", tmp_path / "model.onnx"))
    assert _walk.Op.of(program["y"]).type == "cross_entropy"
    assert_trains_alike(model, x, program, state)


def test_arithmetic_on_parameters_trains_alike_or_gives_a_warning(tmp_path):
    model, ids = Arithmetic(), torch.tensor([0, 1, 2])
    with pytest.warns(UserWarning, match=r"\(from (scale|gate), (scale|gate)\).*optimize=False"):
        ol.onnx.load(exported(model, ids, "default", tmp_path / "folded.onnx"))
    path = exported(model, ids, "unoptimized", tmp_path / "model.onnx")
    assert_trains_alike(model, ids, *ol.onnx.load(path))

"""Twenty training steps of each example and optimizer, from equal weights, against PyTorch.

Everything is in float64, so that rounding cannot hide a bug.
"""

import ctypes
import functools
import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional as fn

import char_gpt_sample
import fashion_mlp
import fine_tune
import gan
import monte_carlo_dropout
import oarlock as ol
import philox
import physics_informed
import recommender
import small_trunk
import spell_numbers
import vae

STEPS, SEED = 20, 2**40 + 3


class Twin:
    """A program's executor, and PyTorch parameters that start equal to its own."""

    def __init__(self, program, state=None):
        assert {parameter.dtype for parameter in program.parameters()} == {"float64"}
        self.executor = ol.Executor(program, seed=SEED, state=state)
        self.first = {p.name: self.executor.state[p] for p in program.parameters()}
        self.weights = {name: torch.tensor(a, requires_grad=True) for name, a in self.first.items()}
        self.steps = 0

    def parameters(self, prefix=""):
        return [weight for name, weight in self.weights.items() if name.startswith(prefix)]

    def linear(self, x, name):
        return fn.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def convolve(self, x, name, function=fn.conv2d, **settings):
        weight, bias = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        return function(x, weight, bias, padding=1, **settings)

    def dropout(self, x, p, name):
        drawn = philox.draw(name, SEED, self.steps)
        return x * torch.from_numpy(philox.kept(drawn, x.shape, p)) / (1 - p)

    def step(self, feeds, loss_of, optimizer, loss="loss", updates=None):
        (actual,) = self.executor.step(feeds, [loss], updates)
        expected = loss_of(**{name: torch.from_numpy(array) for name, array in feeds.items()})
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        self.steps += 1
        assert_allclose(actual, expected.item(), rtol=1e-11)

    def check_weights(self):
        """Compare the weights, with a tolerance relative to how far training has moved each."""
        assert self.steps >= STEPS
        for name, weight in self.weights.items():
            moved = abs(weight.detach().numpy() - self.first[name]).max()
            assert_allclose(
                self.executor.state[name], weight.detach(), 0, 1e-9 * moved, err_msg=name
            )


def widened(program, folder):
    """Convert a program from float32 to float64. Layers' parameters take their input's type."""
    path = folder / "model.pbtxt"
    program.save(path)
    path.write_text(
        re.sub(r"\b(input|value) \{(?![^}]*dtype)", r"\g<0> dtype: FLOAT64", path.read_text())
    )
    return ol.load(path)


def test_every_example_has_a_test(root):
    examples = [p for p in root.glob("examples/**/*") if p.suffix in (".pbtxt", ".py", ".c")]
    assert examples
    for path in examples:
        assert f"test_{path.name.replace('.', '_')}" in globals()


def train_fashion_mlp(program, factor, layers, dropouts):
    twin, rng = Twin(program), np.random.default_rng(0)

    def loss_of(image, label):
        x = image.flatten(1) * factor
        for layer, dropout in zip(layers[:-1], dropouts, strict=True):
            x = twin.dropout(twin.linear(x, layer).relu(), 0.2, dropout)
        return fn.cross_entropy(twin.linear(x, layers[-1]), label)

    optimizer = torch.optim.Adam(twin.parameters(), 1e-3)
    for rows in [128] * (STEPS - 1) + [96]:
        image = rng.integers(256, size=(rows, 28, 28)).astype(float)
        twin.step({"image": image, "label": rng.integers(10, size=rows)}, loss_of, optimizer)
    twin.check_weights()


def test_fashion_mlp_pbtxt(root, tmp_path):
    text = (root / "examples/fashion_mlp.pbtxt").read_text()
    (tmp_path / "model.pbtxt").write_text(text.replace("FLOAT32", "FLOAT64"))
    layers, dropouts = ["block1.fc", "block2.fc", "head"], ["block1.y", "block2.y"]
    train_fashion_mlp(ol.load(tmp_path / "model.pbtxt"), 0.003921569, layers, dropouts)


def test_fashion_mlp_py():
    program = fashion_mlp.build("float64")
    train_fashion_mlp(program, 1 / 255, ["fc1", "fc2", "logits"], ["drop1", "drop2"])


def test_fashion_gru_pbtxt(root, tmp_path):
    text = (root / "examples/fashion_gru.pbtxt").read_text()
    (tmp_path / "model.pbtxt").write_text(text.replace("FLOAT32", "FLOAT64"))
    twin, rng = Twin(ol.load(tmp_path / "model.pbtxt")), np.random.default_rng(0)
    gru = torch.nn.GRU(28, 128, batch_first=True)
    weights = {name: twin.weights[f"gru.{name}"] for name, _ in gru.named_parameters()}

    def loss_of(image, label):
        _, last = torch.func.functional_call(gru, weights, image * 0.003921569)
        return fn.cross_entropy(twin.linear(last[0], "head"), label)

    optimizer = torch.optim.Adam(twin.parameters(), 3e-3)
    for image in rng.integers(256, size=(STEPS, 4, 28, 28)).astype(float):
        twin.step({"image": image, "label": rng.integers(10, size=4)}, loss_of, optimizer)
    twin.check_weights()


def widened_example(root, tmp_path, name):
    text = (root / "examples" / name).read_text()
    (tmp_path / name).write_text(text.replace("FLOAT32", "FLOAT64"))
    return ol.load(tmp_path / name)


def image_batches(rows):
    rng = np.random.default_rng(0)
    for image in rng.integers(256, size=(STEPS, rows, 28, 28)).astype(float):
        yield {"image": image, "label": rng.integers(10, size=rows)}


def test_fashion_cnn_pbtxt(root, tmp_path):
    twin = Twin(widened_example(root, tmp_path, "fashion_cnn.pbtxt"))

    def loss_of(image, label):
        x = image.unsqueeze(1) * 0.003921569
        for block in "block1", "block2":
            x = fn.max_pool2d(twin.convolve(x, f"{block}.conv").relu(), 2)
        x = twin.linear(twin.dropout(x.flatten(1), 0.25, "drop1"), "fc").relu()
        return fn.cross_entropy(twin.linear(twin.dropout(x, 0.5, "drop2"), "head"), label)

    optimizer = torch.optim.SGD(twin.parameters(), 0.05, 0.9)
    for feeds in image_batches(3):
        twin.step(feeds, loss_of, optimizer)
    twin.check_weights()


def test_fashion_resnet_pbtxt(root, tmp_path):
    twin = Twin(widened_example(root, tmp_path, "fashion_resnet.pbtxt"))
    state = twin.executor.state
    running = {name: torch.tensor(state[name]) for name in state if ".running_" in name}

    def roll_dice(name, sides, count):
        drawn = philox.draw(f"augment.{name}.drawn", SEED, twin.steps)
        return (philox.uniform(drawn, [count]) * sides).astype(int)

    def augment(image, mirrors, corner):
        padded = fn.pad(image.flip(1) if mirrors else image, (1, 1, 1, 1))
        return padded[None, corner // 3 :, corner % 3 :][:, :28, :28]

    def norm(x, name):
        statistics = (running[f"{name}.norm.running_{kind}"] for kind in ("mean", "var"))
        return fn.batch_norm(x, *statistics, *twin.parameters(f"{name}.norm."), training=True)

    def loss_of(image, label):
        dice = roll_dice("coin", 2, len(image)), roll_dice("dice", 9, len(image))
        x = torch.stack(list(map(augment, image * 0.003921569, *dice)))
        for stage in "stage1", "stage2":
            entry, first, second = (f"{stage}.{name}" for name in ("entry", "first", "second"))
            x = norm(fn.max_pool2d(twin.convolve(x, f"{entry}.conv"), 2), entry).relu()
            hidden = norm(twin.convolve(x, f"{first}.conv"), first).relu()
            x = (x + norm(twin.convolve(hidden, f"{second}.conv"), second)).relu()
        return fn.cross_entropy(twin.linear(x.mean((2, 3)), "head"), label, label_smoothing=0.1)

    optimizer = torch.optim.SGD(twin.parameters(), 0.1, 0.9, weight_decay=3e-4, nesterov=True)
    for feeds in image_batches(2):
        optimizer.param_groups[0]["lr"] = 0.1 * (twin.steps + 1) / 501
        twin.step(feeds, loss_of, optimizer)
    twin.check_weights()
    for name, expected in running.items():
        assert_allclose(state[name], expected, 0, 1e-11, err_msg=name)


def test_vae_py():
    program = vae.build("float64")
    twin = Twin(program)

    def loss_of(image):
        x = pixels = image.unsqueeze(1) / 255
        for layer in "encoder.0", "encoder.1":
            x = twin.convolve(x, layer, stride=2).relu()
        mean, log_variance = twin.linear(x.flatten(1), "encoder.2").chunk(2, 1)
        code = torch.distributions.Normal(mean, (log_variance / 2).exp())
        x = twin.linear(mean + code.scale * noise, "decoder.0").unflatten(1, (32, 7, 7))
        for layer in "decoder.1", "decoder.2":
            x = twin.convolve(x.relu(), layer, fn.conv_transpose2d, stride=2)
        reconstruction = fn.binary_cross_entropy_with_logits(x, pixels, reduction="sum")
        divergence = torch.distributions.kl_divergence(code, torch.distributions.Normal(0, 1))
        return (reconstruction + divergence.sum()) / len(image)

    optimizer = torch.optim.Adam(twin.parameters(), 2e-3)
    noise_source = ol.Executor(program, seed=SEED)
    for batch in image_batches(3):
        feeds = {"image": batch["image"]}
        noise = torch.from_numpy(noise_source.step(feeds, ["noise"], updates=[])[0])
        twin.step(feeds, loss_of, optimizer)
    twin.check_weights()


def char_gpt_twin(root, folder):
    text = (root / "examples/char_gpt.pbtxt").read_text()
    (folder / "model.pbtxt").write_text(text.replace("parameter {", "parameter { dtype: FLOAT64"))
    return Twin(ol.load(folder / "model.pbtxt"))


def char_gpt_logits(w, tokens):
    def norm(x, name):
        return fn.layer_norm(x, [128], w[f"{name}.weight"])

    x = w["token_table"][tokens] + w["position_table"][: tokens.shape[1]]
    for block in (f"blocks.{i}" for i in range(4)):
        qkv = norm(x, f"{block}.norm1") @ w[f"{block}.attention.in_proj_weight"].T
        q, k, v = qkv.unflatten(-1, (3, 4, 32)).permute(2, 0, 3, 1, 4)
        heads = fn.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
        x = x + heads.flatten(2) @ w[f"{block}.attention.out_proj.weight"].T
        hidden = fn.gelu(norm(x, f"{block}.norm2") @ w[f"{block}.fc.weight"].T)
        x = x + hidden @ w[f"{block}.proj.weight"].T
    return norm(x, "final_norm") @ w["token_table"].T


def test_char_gpt_pbtxt(root, tmp_path):
    twin, rng = char_gpt_twin(root, tmp_path), np.random.default_rng(0)

    def loss_of(tokens, targets):
        return fn.cross_entropy(char_gpt_logits(twin.weights, tokens).mT, targets)

    def clip(*_):
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 1)

    groups = [
        {"params": [weight], "weight_decay": 0 if "norm" in name else 0.1}
        for name, weight in twin.weights.items()
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    optimizer.register_step_pre_hook(clip)
    for tokens, targets in rng.integers(65, size=(STEPS, 2, 2, 7)):
        for group in optimizer.param_groups:
            group["lr"] = 1e-3 * (twin.steps + 1) / 101
        twin.step({"tokens": tokens, "targets": targets}, loss_of, optimizer)
    twin.check_weights()


def test_char_gpt_sample_py(root, tmp_path):
    twin, tokens = char_gpt_twin(root, tmp_path), [i * i % 65 for i in range(70)]
    expected = char_gpt_logits(twin.weights, torch.tensor([tokens[-64:]]))[0, -1].detach()
    assert_allclose(char_gpt_sample.next_scores(twin.executor, tokens), expected, 0, 1e-12)


def test_fine_tune_py(tmp_path):
    kernel = torch.from_numpy(small_trunk.save(tmp_path / "trunk.onnx", "float64"))
    twin, rng = Twin(*fine_tune.build(tmp_path / "trunk.onnx", "float64")), np.random.default_rng(0)
    mean, std = torch.tensor([fine_tune.MEAN, fine_tune.STD], dtype=torch.float64)[..., None, None]

    def loss_of(image, label):
        grey = fn.interpolate(image[:, None] / 255, scale_factor=4, mode="bilinear")
        features = fn.conv2d((grey - mean) / std, kernel, stride=small_trunk.STRIDE).tanh()
        return fn.cross_entropy(twin.linear(features.flatten(1), "logits"), label)

    optimizer = torch.optim.Adam(twin.parameters(), 0.01)
    for image in rng.integers(256, size=(STEPS, 2, 28, 28)).astype(float):
        twin.step({"image": image, "label": rng.integers(10, size=2)}, loss_of, optimizer)
    twin.check_weights()


def test_gan_py():
    twin, rng = Twin(gan.build("float64")), np.random.default_rng(0)

    def mlp(x, name):
        for i in range(2):
            x = fn.leaky_relu(twin.linear(x, f"{name}.{i}"), 0.2)
        return twin.linear(x, f"{name}.head")

    def distance(points, score):
        return (mlp(points, "critic") - score).square().mean()

    losses = {
        "critic": lambda noise, real: distance(real, 1) + distance(mlp(noise, "generator"), 0),
        "generator": lambda noise, real: distance(mlp(noise, "generator"), 1),
    }
    optimizers = {who: torch.optim.Adam(twin.parameters(who), 1e-3, (0.5, 0.999)) for who in losses}
    for who in [*losses] * STEPS:
        feeds = {"noise": gan.draw_noise(rng, 256), "real": gan.draw_ring(rng, 256)}
        twin.step(feeds, losses[who], optimizers[who], f"{who}_loss", [f"train_{who}"])
    twin.check_weights()


def test_physics_informed_py():
    spring, twin = physics_informed, Twin(physics_informed.build("float64"))

    def loss_of(t):
        h = t.requires_grad_() - spring.DURATION / 2
        for i in range(2):
            h = twin.linear(h, f"hidden.{i}").tanh()
        u = 1 + t.tanh() ** 2 * twin.linear(h, "head")
        (velocity,) = torch.autograd.grad(u.sum(), t, create_graph=True)
        (acceleration,) = torch.autograd.grad(velocity.sum(), t, create_graph=True)
        force = 2 * spring.DAMPING * velocity + spring.FREQUENCY**2 * u
        return (acceleration + force).square().mean()

    optimizer = torch.optim.Adam(twin.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, spring.STEPS)
    for t in np.random.default_rng(0).uniform(0, spring.DURATION, (STEPS, 16, 1)):
        twin.step({"t": t}, loss_of, optimizer)
        schedule.step()
    twin.check_weights()


def test_monte_carlo_dropout_py():
    twin = Twin(monte_carlo_dropout.build("float64"))

    def loss_of(x, y):
        for i in range(2):
            x = twin.linear(x, f"hidden.{i}").relu()
            x = twin.dropout(x, monte_carlo_dropout.P, f"drop.{i}")
        return fn.mse_loss(twin.linear(x, "guess"), y)

    optimizer = torch.optim.Adam(twin.parameters(), 3e-3)
    for x in np.random.default_rng(0).uniform(-3, 3, (STEPS, 16, 1)):
        twin.step({"x": x, "y": np.sin(x)}, loss_of, optimizer)
    twin.check_weights()


def test_recommender_py():
    twin, ratings = Twin(recommender.build("float64", 500, 20)), recommender.Ratings.invent(500, 20)

    def loss_of(user, item, rating):
        users = fn.embedding(user, twin.weights["user_table"], sparse=True)
        items = fn.embedding(item, twin.weights["item_table"], sparse=True)
        return fn.mse_loss((users * items).sum(1), rating)

    optimizer = torch.optim.SparseAdam(twin.parameters(), recommender.LEARNING_RATE)
    for _ in range(STEPS):
        twin.step(ratings.draw(32), loss_of, optimizer)
    twin.check_weights()


def spelling_scores(twin, digits, words):
    width, weights = spell_numbers.WIDTH, twin.weights
    lstm = torch.nn.LSTM(width, width // 2, batch_first=True, bidirectional=True).double()
    lengths = (digits != 0).sum(1)
    x = torch.nn.utils.rnn.pack_padded_sequence(
        weights["digit_table"][digits], lengths, True, False
    )
    own = {name: weights[f"encoder.{name}"] for name, _ in lstm.named_parameters()}
    packed, _ = torch.func.functional_call(lstm, own, (x,))
    memory, _ = torch.nn.utils.rnn.pad_packed_sequence(packed, batch_first=True)

    def attention(x, seen, name, **options):
        q, k, v = (
            fn.linear(y, weights[f"{name}.{part}.weight"])
            .unflatten(2, (spell_numbers.HEADS, -1))
            .transpose(1, 2)
            for y, part in [(x, "query"), (seen, "key"), (seen, "value")]
        )
        y = fn.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2).flatten(2)
        norm = weights[f"{name}.norm.weight"], weights[f"{name}.norm.bias"]
        return fn.layer_norm(x + twin.linear(y, f"{name}.out"), [width], *norm)

    x = weights["word_table"][words] + weights["place_table"][: words.shape[1]]
    x = attention(x, x, "own", is_causal=True)
    x = attention(x, memory, "cross", attn_mask=(digits != 0)[:, None, None])
    return twin.linear(x + twin.linear(fn.gelu(twin.linear(x, "up")), "down"), "head")


def test_spell_numbers_py():
    spell, rng = spell_numbers, np.random.default_rng(0)
    twin = Twin(spell.build("float64"))

    def loss_of(digits, words):
        scores = spelling_scores(twin, digits, words[:, :-1])
        return fn.cross_entropy(scores.flatten(0, 1), words[:, 1:].flatten(), ignore_index=0)

    optimizer = torch.optim.Adam(twin.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, spell.STEPS)
    for _ in range(STEPS):
        twin.step(spell.batch_of(spell.draw_numbers(rng, 4)), loss_of, optimizer, updates=["train"])
        schedule.step()
    twin.check_weights()

    # Generating with the cache gives the words that the whole prefix would, each time.
    for number in 987_654_321, 1200:
        said = [spell.START, *map(spell.WORDS.index, spell.generate(twin.executor, number))]
        digits = torch.tensor([spell.digit_tokens(number)])
        best = spelling_scores(twin, digits, torch.tensor([said[: spell.MAX_WORDS]]))[0].argmax(1)
        assert best.tolist() == [*said[1:], spell.END][: spell.MAX_WORDS]


@pytest.fixture
def c_example(load_c, tmp_path):
    """The program that a C example's own build_model() makes."""

    def c_example(name, set_up="NULL"):
        example = load_c(f"""
#include "examples/c/{name}.c"
bool build(oar_program *program) {{ return !({set_up}) && !build_model(program); }}""")
        program = ol.Program()
        assert example.build(ctypes.c_void_p(program._handle)) & 1
        return widened(program, tmp_path)

    return c_example


def test_classify_c(c_example):
    twin, rng = Twin(c_example("classify")), np.random.default_rng(0)

    def loss_of(point, label):
        return fn.cross_entropy(twin.linear(twin.linear(point, "hidden").relu(), "logits"), label)

    optimizer = torch.optim.Adam(twin.parameters(), 0.01)
    for points in rng.uniform(-1, 1, (STEPS, 64, 2)):
        labels = (np.linalg.norm(points, axis=1) < 0.7).astype(np.int64)
        twin.step({"point": points, "label": labels}, loss_of, optimizer)
    twin.check_weights()


def test_custom_ops_c(c_example):
    twin = Twin(c_example("custom_ops", "register_cube() || register_arctan()"))

    def loss_of(x, y):
        return fn.mse_loss(torch.atan((twin.weights["rate"] * x) ** 3), y)

    optimizer = torch.optim.SGD(twin.parameters(), 0.5)
    for x in np.random.default_rng(0).random((STEPS, 64)):
        twin.step({"x": x, "y": np.sin(x)}, loss_of, optimizer)
    twin.check_weights()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.9, "eps": 1e-3, "momentum": 0.5, "weight_decay": 0.1}),
        ("Adam", {}),
        ("Adam", {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("AdamW", {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.5}),
    ],
)
def test_optimizers_with_a_rate_that_changes(kind, settings):
    program = ol.Program()
    x, y = (program.input(name, [-1, 5], "float64") for name in "xy")
    getattr(ol, kind)(**settings).minimize(ol.mse_loss(ol.linear(x, 5, name="fc"), y, name="loss"))
    twin = Twin(program)
    optimizer = getattr(torch.optim, kind)(twin.parameters(), **settings)
    layer = functools.partial(twin.linear, name="fc")
    for x, y in np.random.default_rng(0).standard_normal((STEPS, 2, 8, 5)):
        twin.step({"x": x, "y": y}, lambda x, y: fn.mse_loss(layer(x), y), optimizer)
        optimizer.param_groups[0]["lr"] *= 1.2
        twin.executor.state["optimizer.learning_rate"] *= 1.2
    twin.check_weights()

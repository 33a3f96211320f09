"""The networks of workloads.py in JAX."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import cycle, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from workloads import Adam, Cnn, Gpt, Gru, Mlp, Network, ResNet, Sgd

Dropout = Callable[[Any, float], Any]
rng = np.random.default_rng(0)


class Model(NamedTuple):
    """A network, whose `logits(parameters, x, dropout)` has a row for each label."""

    parameters: Any
    logits: Callable[[Any, Any, Dropout], Any]
    dropout_count: int


def dropout(key: Any, x: Any, p: float) -> Any:
    """Dropout in training."""
    if not p:
        return x
    return jnp.where(jax.random.bernoulli(key, 1 - p, x.shape), x * (1 / (1 - p)), 0)


def layer(*shape: int) -> list[Any]:
    """Create a weight, whose last axis is the output's, and a bias."""
    bound = math.prod(shape[:-1]) ** -0.5
    return [rng.uniform(-bound, bound, s).astype(np.float32) for s in (shape, shape[-1])]


def dense(parameters: Any, x: Any) -> Any:
    """A linear layer."""
    return x @ parameters[0] + parameters[1]


def new_norm(width: int) -> list[Any]:
    """Create a norm's scale and shift."""
    return [np.ones(width, np.float32), np.zeros(width, np.float32)]


def norm(parameters: Any, x: Any, axis: int | tuple[int, ...] = -1) -> Any:
    """Normalize in float32: a layer norm by default, or a batch norm over the leading axes."""
    standard = jax.nn.standardize(x.astype(np.float32), axis, epsilon=1e-5)
    return standard.astype(x.dtype) * parameters[0] + parameters[1]


def convolve(weight: Any, x: Any, stride: int) -> Any:
    """A padded convolution, with the channels last."""
    padding, layouts = [(len(weight) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, weight, [stride] * 2, padding, None, None, layouts)


def mlp_model(mlp: Mlp) -> Model:
    """Build an Mlp."""

    def logits(layers: Any, x: Any, drop: Dropout) -> Any:
        for hidden in layers[:-1]:
            x = drop(jax.nn.relu(dense(hidden, x)), mlp.p)
        return dense(layers[-1], x)

    return Model([layer(*sizes) for sizes in pairwise(mlp.sizes)], logits, len(mlp.sizes) - 2)


def cnn_model(cnn: Cnn) -> Model:
    """Build a Cnn, with the channels last."""

    def logits(layers: Any, x: Any, drop: Dropout) -> Any:
        x = x.transpose(0, 2, 3, 1)
        for weight, bias in layers[:-2]:
            x = convolve(weight, x, cnn.stride) + bias
            if cnn.stride == 1:  # On a CPU, pooling by a reshape beats reduce_window.
                half = x.shape[1] // 2
                x = x.reshape(len(x), half, 2, half, 2, -1).max((2, 4))
            x = jax.nn.relu(x)
        x = jax.nn.relu(dense(layers[-2], drop(x.reshape(len(x), -1), cnn.dropouts[0])))
        return dense(layers[-1], drop(x, cnn.dropouts[1]))

    layers = [layer(cnn.kernel_size, cnn.kernel_size, *sizes) for sizes in pairwise(cnn.channels)]
    layers += [layer(cnn.features, cnn.units), layer(cnn.units, cnn.classes)]
    return Model(layers, logits, len(cnn.dropouts))


def gpt_model(gpt: Gpt) -> Model:
    """Build a Gpt."""
    width, head_size = gpt.width, gpt.width // gpt.heads

    def new_block() -> list[Any]:
        attention = [new_norm(width), layer(width, 3 * width), layer(width, width)]
        return [*attention, new_norm(width), layer(width, 4 * width), layer(4 * width, width)]

    def attend(qkv: Any, drop: Dropout) -> Any:
        qkv = qkv.reshape(-1, gpt.context, 3, gpt.heads, head_size)
        if not gpt.p:  # JAX's own attention has no dropout. cuDNN's is flash attention.
            flash = qkv.dtype == jnp.bfloat16 and jax.default_backend() == "gpu"
            options = {"is_causal": True, "implementation": "cudnn" if flash else "xla"}
            return jax.nn.dot_product_attention(*jnp.unstack(qkv, axis=2), **options).reshape(
                -1, width
            )
        q, k, v = qkv.transpose(2, 0, 3, 1, 4)
        scores = jnp.where(np.tri(gpt.context, dtype=bool), q @ k.mT * head_size**-0.5, -math.inf)
        weights = jax.nn.softmax(scores.astype(np.float32)).astype(v.dtype)
        return (drop(weights, gpt.p) @ v).swapaxes(1, 2).reshape(-1, width)

    def logits(parameters: Any, tokens: Any, drop: Dropout) -> Any:
        token, positions, blocks, final_norm, head = parameters
        x = drop((token[tokens] + positions).reshape(-1, width), gpt.p)
        for norm1, qkv, out, norm2, up, down in blocks:
            x += drop(dense(out, attend(dense(qkv, norm(norm1, x)), drop)), gpt.p)
            hidden = jax.nn.gelu(dense(up, norm(norm2, x)), approximate=False)
            x += drop(dense(down, hidden), gpt.p)
        x = norm(final_norm, x)
        return x @ token.T if gpt.tied else dense(head, x)

    tables = [
        gpt.embedding_std * rng.standard_normal((n, width), np.float32)
        for n in (gpt.classes, gpt.context)
    ]
    blocks = [new_block() for _ in range(gpt.layers)]
    parameters = [*tables, blocks, new_norm(width), None if gpt.tied else layer(width, gpt.classes)]
    return Model(parameters, logits, 1 + 3 * gpt.layers)


def gru_model(gru: Gru) -> Model:
    """Build a Gru. The input projection is one matmul for all time steps."""

    def logits(parameters: Any, x: Any, _: Dropout) -> Any:
        from_input, from_state, head = parameters

        def step(h: Any, gates: Any) -> tuple[Any, None]:
            x_reset, x_update, x_new = jnp.split(gates, 3, 1)
            h_reset, h_update, h_new = jnp.split(dense(from_state, h), 3, 1)
            new = jnp.tanh(x_new + jax.nn.sigmoid(x_reset + h_reset) * h_new)
            return new + jax.nn.sigmoid(x_update + h_update) * (h - new), None

        first = jnp.zeros((len(x), gru.hidden), x.dtype)
        return dense(head, jax.lax.scan(step, first, dense(from_input, x.swapaxes(0, 1)))[0])

    gates = [layer(size, 3 * gru.hidden) for size in (gru.features, gru.hidden)]
    return Model([*gates, layer(gru.hidden, gru.classes)], logits, 0)


def resnet_model(resnet: ResNet) -> Model:
    """Build a ResNet, with the channels last. Its batch norms keep no running statistics."""

    def new_conv_bn(in_channels: int, out_channels: int, kernel_size: int) -> list[Any]:
        return [
            layer(kernel_size, kernel_size, in_channels, out_channels)[0],
            new_norm(out_channels),
        ]

    def new_block(in_channels: int, out_channels: int) -> list[Any]:
        shortcut = (
            None if in_channels == out_channels else new_conv_bn(in_channels, out_channels, 1)
        )
        return [
            shortcut,
            new_conv_bn(in_channels, out_channels, 3),
            new_conv_bn(out_channels, out_channels, 3),
        ]

    def conv_bn(parameters: Any, x: Any, stride: int) -> Any:
        return norm(parameters[1], convolve(parameters[0], x, stride), axis=(0, 1, 2))

    def logits(parameters: Any, x: Any, _: Dropout) -> Any:
        stem, blocks, head = parameters
        x = jax.nn.relu(conv_bn(stem, x.transpose(0, 2, 3, 1), 2))
        padding = (0, 0), (1, 1), (1, 1), (0, 0)
        x = jax.lax.reduce_window(x, -math.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
        for shortcut, first, second in blocks:
            y = conv_bn(second, jax.nn.relu(conv_bn(first, x, 2 if shortcut else 1)), 1)
            x = jax.nn.relu(y + (conv_bn(shortcut, x, 2) if shortcut else x))
        return dense(head, x.mean((1, 2)))

    stem = new_conv_bn(3, resnet.widths[0], 7)
    blocks = [new_block(*sizes) for sizes in resnet.blocks]
    return Model([stem, blocks, layer(resnet.widths[-1], resnet.classes)], logits, 0)


def jax_model(network: Network) -> Model:
    """Build any network."""
    match network:
        case Mlp():
            return mlp_model(network)
        case Gru():
            return gru_model(network)
        case Cnn():
            return cnn_model(network)
        case Gpt():
            return gpt_model(network)
        case ResNet():
            return resnet_model(network)


def optimizer_update(settings: Adam | Sgd, state: Any, grads: Any) -> Any:
    """Apply the optimizer to the state (step count, parameters, *moments), and return the next."""
    t, parameters, m, *rest = state
    t += 1
    if settings.clip_norm:
        length = jnp.sqrt(sum(jnp.vdot(g, g) for g in jax.tree.leaves(grads)))
        grads = jax.tree.map(
            lambda g: g * jnp.minimum(1, settings.clip_norm / (length + 1e-6)), grads
        )
    if isinstance(settings, Sgd):
        if settings.weight_decay:
            grads = jax.tree.map(lambda g, w: g + settings.weight_decay * w, grads, parameters)
        m = jax.tree.map(lambda m, g: settings.momentum * m + g, m, grads)
        return t, jax.tree.map(lambda w, m: w - settings.learning_rate * m, parameters, m), m
    m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
    v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, rest[0], grads)
    decay = 1 - settings.learning_rate * settings.weight_decay
    rate, scale = settings.learning_rate / (1 - 0.9**t), 1 / (1 - 0.999**t)

    def updated(w: Any, m: Any, v: Any) -> Any:
        return decay * w - rate * m / (jnp.sqrt(v * scale) + 1e-8)

    return t, jax.tree.map(updated, parameters, m, v), m, v


def training_workload(
    network: Network, dtype: str = "float32"
) -> tuple[Callable[..., Any], Any, Any]:
    """Return `update(key, state, *batch)`, the first state, and the batches.

    The network computes in `dtype`, on a copy of its float32 weights, and the loss in float32.
    """
    model = jax_model(network)

    def loss_of(parameters: Any, key: Any, x: Any, y: Any) -> Any:
        keys = iter(jax.random.split(key, model.dropout_count))
        parameters, x = jax.tree.map(
            lambda a: a.astype(dtype) if a.dtype == np.float32 else a, (parameters, x)
        )
        logits = model.logits(parameters, x, lambda t, p: dropout(next(keys), t, p)).astype(
            np.float32
        )
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y.reshape(-1, 1), 1).mean()

    def update(key: Any, state: Any, x: Any, y: Any) -> tuple[Any, Any]:
        loss, grads = jax.value_and_grad(loss_of)(state[1], key, x, y)
        return optimizer_update(network.optimizer, state, grads), loss

    moment_count = 1 if isinstance(network.optimizer, Sgd) else 2
    moments = [jax.tree.map(np.zeros_like, model.parameters) for _ in range(moment_count)]
    return update, (np.float32(0), model.parameters, *moments), network.batches()


def dropout_workload(size: int, p: float) -> tuple[Callable[..., Any], Any, Any]:
    """Return what `training_workload` does, for dropout's forward and backward passes alone."""

    def update(key: Any, _: Any, x: Any, dy: Any) -> tuple[Any, Any]:
        y, backward = jax.vjp(lambda t: dropout(key, t, p), x)
        (dx,) = backward(dy)
        return (y, dx), dx[0]

    x, dy, y, dx = rng.standard_normal((4, size), np.float32)
    return update, (y, dx), [(x, dy)]


def jitted_step(update: Callable[..., Any], first_state: Any, data: Any) -> Callable[[], float]:
    """Return a workload's step function, which is one jit call with donated state."""
    jax.config.update("jax_threefry_partitionable", False)  # This halves the hashing work.

    def advance(carried: Any, *batch: Any) -> tuple[Any, Any]:
        key, subkey = jax.random.split(carried[0])
        state, loss = update(subkey, carried[1], *batch)
        return (key, state), loss

    compiled = jax.jit(advance, donate_argnums=0, keep_unused=True)
    carried = jax.random.PRNGKey(0), jax.device_put(first_state)
    batches = cycle(jax.device_put(data))

    def step() -> float:
        nonlocal carried
        carried, loss = compiled(carried, *next(batches))
        return float(loss)

    return step

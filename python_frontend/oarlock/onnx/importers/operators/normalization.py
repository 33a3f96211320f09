"""Importers for batch, layer, group and the other normalizations."""

from __future__ import annotations

import oarlock as ol
from oarlock.onnx._dtypes import from_onnx_type
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.operators.reduction import norm
from oarlock.onnx.importers.registry import Results, importer
from oarlock.onnx.importers.tensors import Weight, cast, upcast


def _centred(x: ol.Value, axes: list[int]) -> ol.Value:
    """Subtract the mean in two passes, the second of which removes the first's rounding error."""
    rough = x - ol.stop_gradient(ol.mean(x, axes, keepdims=True))
    return rough - ol.mean(rough, axes, keepdims=True)


def _running_statistic(node: Node, index: int) -> ol.Value:
    """Return a running statistic as a parameter that the layer updates and no optimizer does.

    If another op already trains the initializer, the layer gets a copy.
    """
    weight = node.tensor(index)
    assert isinstance(weight, Weight)
    if weight.trainable and weight.name in node.context.builder.state:
        suffix = "running_mean" if index == 3 else "running_var"
        weight = Weight(f"{node.proto.output[0]}.{suffix}", weight.array)
    weight.trainable = False
    return node.context.builder.value_of(weight)


def _scale_or_bias(node: Node, index: int) -> ol.Value:
    """Return a batch norm's scale or bias.

    A layer without affine parameters is exported with literal ones and zeros. Those become
    constants, so that the layer does not look frozen.
    """
    weight = node.tensor(index)
    is_literal = isinstance(weight, Weight) and not (
        weight.trainable or weight.origins or weight.is_frozen
    )
    return node.non_trainable_value(index) if is_literal else node.value(index)


@importer("BatchNormalization", foldable=False)
def batch_norm(node: Node) -> Results:
    """If the statistics are initializers, this is a layer that updates them unless they are frozen.

    Otherwise the node is a pure function, and `training_mode` says which statistics it uses.
    """
    x, eps = node.value(0), node["epsilon"]
    dtype = x.dtype
    weight, bias = _scale_or_bias(node, 1), _scale_or_bias(node, 2)
    if weight.dtype != dtype:
        x = upcast(x)
        weight, bias = cast(weight, x.dtype), cast(bias, x.dtype)
    statistics = [node.tensor(3), node.tensor(4)]
    if all(isinstance(each, Weight) for each in statistics):
        mean, variance = _running_statistic(node, 3), _running_statistic(node, 4)
        is_frozen = all(isinstance(each, Weight) and each.is_frozen for each in statistics)
        training = False if is_frozen else None  # None follows the step's mode.
        # ONNX's momentum weighs the old value. Rounding removes the error of its float32.
        momentum = round(1 - node["momentum"], 7)
        y = ol.batch_norm(
            x, weight, bias, mean, variance, eps=eps, momentum=momentum, training=training
        )
        return cast(y, dtype), mean, variance
    mean, variance = node.value(3), node.value(4)
    if not node["training_mode"]:
        return cast(ol.batch_norm(x, weight, bias, mean, variance, eps=eps, training=False), dtype)

    x = upcast(x)
    axes = [0, *range(2, x.ndim)]
    spatial = range(1, x.ndim - 1)  # The axes that a per-channel vector needs, to broadcast.
    batch_variance = ol.var(x, axes)
    factor = upcast(weight) * ol.rsqrt(batch_variance + eps)
    y = _centred(x, axes) * ol.expand_dims(factor, spatial) + ol.expand_dims(upcast(bias), spatial)

    def updated(old: ol.Value, new: ol.Value) -> ol.Value:
        keep = node["momentum"]
        return cast(cast(old, new.dtype) * keep + new * (1 - keep), old.dtype)

    return cast(y, dtype), updated(mean, ol.mean(x, axes)), updated(variance, batch_variance)


@importer("MeanVarianceNormalization", upcasts=True)
def mean_variance_norm(node: Node) -> ol.Value:
    """Avoid ONNX's definition of the variance, E[x^2] - E[x]^2, which suffers cancellation."""
    x, axes = node.value(0), node["axes"]
    eps = 1e-9 if node["epsilon"] is None else node["epsilon"]
    return _centred(x, axes) / (ol.std(x, axes, keepdims=True) + eps)


def _per_feature(node: Node, index: int, x: ol.Value, axis: int) -> ol.Value | None:
    """Return an optional scale or bias, broadcast to the normalized axes, `x.shape[axis:]`."""
    if not node.has_input(index):
        return None
    value = cast(node.value(index), x.dtype)
    if value.shape == x.shape[axis:]:
        return value
    extra = value.ndim - len(x.shape[axis:])
    return ol.broadcast_to(ol.squeeze(value, range(extra)) if extra > 0 else value, x.shape[axis:])


@importer("LayerNormalization")
def layer_norm(node: Node) -> Results:
    x, eps = node.value(0), node["epsilon"]
    axis = node.normalize_axis(node["axis"], x.ndim)
    weight, bias = _per_feature(node, 1, x, axis), _per_feature(node, 2, x, axis)
    y = ol.layer_norm(x, weight, bias, axis=axis - x.ndim, eps=eps)
    if not node.has_output(1) and not node.has_output(2):
        return y
    x = upcast(x)
    axes = range(axis, x.ndim)
    dtype = from_onnx_type(node["stash_type"])
    mean, variance = ol.mean(x, axes, keepdims=True), ol.var(x, axes, keepdims=True)
    return y, cast(mean, dtype), cast(ol.rsqrt(variance + eps), dtype)


@importer("RMSNormalization", upcasts=True)
def rms_norm(node: Node) -> ol.Value:
    x = node.value(0)
    axis = node.normalize_axis(node["axis"], x.ndim)
    y = ol.rms_norm(x, _per_feature(node, 1, x, axis), axis=axis - x.ndim, eps=node["epsilon"])
    return cast(y, node.value(1).dtype)


@importer("GroupNormalization", "InstanceNormalization")
def group_norm(node: Node) -> ol.Value:
    """An instance norm is a group norm that has a group for each channel."""
    x, weight, bias = node.values()
    (channels,) = node.require_static(x.shape[1:2])
    groups = node["num_groups"] or channels
    if node.op_type == "GroupNormalization" and node.since_version < 21:
        # Before opset 21, the scale and the bias have an element for each group.
        channel_groups = node.iota(channels) // (channels // groups)
        weight, bias = ol.gather(weight, channel_groups), ol.gather(bias, channel_groups)
    return ol.group_norm(x, weight, bias, num_groups=groups, eps=node["epsilon"])


@importer("LpNormalization", upcasts=True)
def lp_norm(node: Node) -> ol.Value:
    x = node.value(0)
    length = norm(x, node["p"], [node["axis"]], keepdims=True)
    return x / ol.where(length == 0, 1, length)


@importer("LRN", upcasts=True)
def local_response_norm(node: Node) -> ol.Value:
    x, size = node.value(0), node["size"]
    channels = x.shape[1]
    squares = ol.pad(ol.square(x), [(size - 1) // 2, size // 2, *[0, 0] * (x.ndim - 2)])
    total = ol.add_n([squares[:, start : start + channels] for start in range(size)])
    return x / ol.power(ol.scale(total, node["alpha"] / size, node["bias"]), node["beta"])

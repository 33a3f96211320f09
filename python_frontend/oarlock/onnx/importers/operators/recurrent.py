"""Recurrent layers. Those that PyTorch has too are one op, and the others a scan of their cell."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import oarlock as ol
from oarlock.onnx._rnn_gates import ONNX_GATE_INDEX
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.operators.activation import hard_sigmoid
from oarlock.onnx.importers.registry import Results, importer
from oarlock.onnx.importers.tensors import cast

X, W, R, B, LENGTHS, H, C, PEEPHOLES = range(8)

_DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}

Activation = Callable[[ol.Value], ol.Value]

# A function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., ol.Value], tuple[float, ...]]] = {
    "affine": (ol.scale, (1, 0)),
    "elu": (ol.elu, (1,)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (ol.leaky_relu, (0.01,)),
    "relu": (ol.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * ol.tanh(beta * x), (1, 1)),
    "sigmoid": (ol.sigmoid, ()),
    "softplus": (ol.softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "tanh": (ol.tanh, ()),
    "thresholdedrelu": (lambda x, alpha: ol.where(x > alpha, x, 0), (1,)),
}


def _activations(node: Node, names: list[str]) -> list[Activation]:
    """The alphas and betas go, in order, to the functions that take them."""
    given = iter(node["activation_alpha"] or []), iter(node["activation_beta"] or [])

    def bound(name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            node.fail(f"there is no activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        settings = [next(each, default) for each, default in zip(given, defaults, strict=False)]
        return lambda x: function(x, *settings)

    return list(map(bound, names))


@dataclass
class _Cell:
    """One direction's weights, and a step for each type of layer."""

    node: Node
    weights: tuple[ol.Value, ol.Value]
    biases: list[ol.Value] | tuple[None, None]
    peepholes: list[ol.Value] | None
    activations: list[Activation]

    def _gates(self, side: int, x: ol.Value, count: int) -> list[ol.Value]:
        return ol.split(ol.linear(x, self.weights[side], self.biases[side]), count, -1)

    def _activate(self, which: int, x: ol.Value) -> ol.Value:
        limit = self.node["clip"]
        return self.activations[which](x if limit is None else ol.clip(x, -limit, limit))

    def rnn(self, x: ol.Value, h: ol.Value) -> list[ol.Value]:
        return [self._activate(0, self._gates(0, x, 1)[0] + self._gates(1, h, 1)[0])]

    def gru(self, x: ol.Value, h: ol.Value) -> list[ol.Value]:
        (xz, xr, xn), (hz, hr, hn) = self._gates(0, x, 3), self._gates(1, h, 3)
        update, reset = self._activate(0, xz + hz), self._activate(0, xr + hr)
        hn = reset * hn if self.node["linear_before_reset"] else self._gates(1, reset * h, 3)[2]
        return [(1 - update) * self._activate(1, xn + hn) + update * h]

    def lstm(self, x: ol.Value, h: ol.Value, c: ol.Value) -> list[ol.Value]:
        sums = list(map(ol.add, self._gates(0, x, 4), self._gates(1, h, 4)))

        def gate(index: int, c: ol.Value) -> ol.Value:
            peeped = sums[index] + self.peepholes[index] * c if self.peepholes else sums[index]
            return self._activate(0, peeped)

        input_gate = gate(0, c)
        forget_gate = 1 - input_gate if self.node["input_forget"] else gate(2, c)
        c = forget_gate * c + input_gate * self._activate(1, sums[3])
        return [gate(1, c) * self.activations[2](c), c]


def _scan_cell(
    cell: _Cell, x: ol.Value, states: list[ol.Value], *, reverse: bool
) -> tuple[ol.Value, list[ol.Value]]:
    node, cell_function = cell.node, getattr(cell, cell.node.op_type.lower())

    def iteration(old: list[ol.Value], sliced: list[ol.Value]) -> tuple[Any, Any]:
        new = cell_function(sliced[0], *old)
        if len(sliced) == 1:
            return new, new[0]
        where_in_sequence = functools.partial(ol.where, sliced[1])
        return list(map(where_in_sequence, new, old)), where_in_sequence(new[0], 0)

    sequences = [x]
    if node.has_input(LENGTHS):
        lengths = cast(node.value(LENGTHS), "int64")
        sequences.append(node.iota(x.shape[0], 0, 3) < lengths[:, None])
    states, output = ol.scan(iteration, states, sequences, reverse=reverse)
    return output, states


def _import_as_scan(
    node: Node, x: ol.Value, states: list[ol.Value | None], names: list[str]
) -> list[ol.Value]:
    w, r, b, p = (
        node.value(W),
        node.value(R),
        node.optional_value(B),
        node.optional_value(PEEPHOLES),
    )
    activations, each = _activations(node, names), len(_DEFAULT_ACTIVATIONS[node.op_type])
    outputs, final_states = [], []
    for i in range(*node.require_static(w.shape[:1])):
        biases = (None, None) if b is None else ol.split(b[i], 2)
        peepholes = None if p is None else ol.split(p[i], 3)
        cell = _Cell(node, (w[i], r[i]), biases, peepholes, activations[i * each :])
        zeros = ol.broadcast_to(node.constant(0, x.dtype), [x.shape[1], r.shape[2]])
        first = [zeros if state is None else state[i] for state in states]
        output, last = _scan_cell(cell, x, first, reverse=i == 1 or node["direction"] == "reverse")
        outputs.append(output)
        final_states.append(last)
    return [ol.stack(outputs, 1), *(ol.stack(parts) for parts in zip(*final_states, strict=True))]


def _import_as_layer(
    node: Node, x: ol.Value, states: list[ol.Value | None], count: int
) -> list[ol.Value]:
    order = ONNX_GATE_INDEX[node.op_type]

    def reordered(stacked: ol.Value) -> ol.Value:
        gates = ol.split(stacked, len(order))
        return ol.concat([gates[place] for place in order])

    settings: dict[str, Any] = {"bias": node.has_input(B), "batch_first": False}
    settings |= {"bidirectional": count == 2, "reverse": node["direction"] == "reverse"}
    for i, suffix in enumerate(["l0", "l0_reverse"][:count]):
        parts = {"weight_ih": node.value(W)[i], "weight_hh": node.value(R)[i]}
        if node.has_input(B):
            parts["bias_ih"], parts["bias_hh"] = ol.split(node.value(B)[i], 2)
        settings |= {f"{name}_{suffix}": reordered(part) for name, part in parts.items()}
    if node.op_type == "GRU":
        settings["reset_after"] = bool(node["linear_before_reset"])
    layer: Any = ol.lstm if node.op_type == "LSTM" else ol.gru
    output, *final_states = layer(x, *states, node.optional_value(LENGTHS), **settings)
    if count == 1:
        return [ol.expand_dims(output, 1), *final_states]
    return [ol.stack(ol.split(output, 2, -1), 1), *final_states]


@importer("RNN", "GRU", "LSTM", foldable=False, upcasts=True)
def recurrent(node: Node) -> Results:
    def swapped(x: ol.Value) -> ol.Value:
        """Layout 1 has the batch first."""
        order = [1, 0, 2] if x.ndim == 3 else [2, 0, 1, 3]
        return ol.transpose(x, order) if node["layout"] else x

    count = node.choose("direction", {"forward": 1, "reverse": 1, "bidirectional": 2})
    x, defaults = swapped(node.value(X)), _DEFAULT_ACTIVATIONS[node.op_type] * count
    indices = [H, C] if node.op_type == "LSTM" else [H]
    states = [swapped(node.value(i)) if node.has_input(i) else None for i in indices]
    names = node["activations"] or defaults
    has_extras = node.has_input(PEEPHOLES) or node["input_forget"] or node["clip"] is not None
    if node.op_type in ONNX_GATE_INDEX and names == defaults and not has_extras:
        return list(map(swapped, _import_as_layer(node, x, states, count)))
    return list(map(swapped, _import_as_scan(node, x, states, names)))

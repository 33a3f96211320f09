"""Recurrent layers, against PyTorch's modules."""

import numpy as np
import torch
from torch.nn.utils import rnn

import oarlock as ol
from op_cases import case, normal

TIME, BATCH, FEATURES, HIDDEN = 4, 5, 3, 7


def layer_case(kind, lengths=None, reverse=False, **options):
    module = getattr(torch.nn, kind.upper())(FEATURES, HIDDEN, **options)
    names = [name for name, _ in module.named_parameters()]
    state_names = ["h0", "c0"] if kind == "lstm" else ["h0"]
    first = options.get("batch_first", False)

    def expected(x, *rest):
        states, weights = rest[: len(state_names)], rest[len(state_names) :]
        x = x.flip(int(first)) if reverse else x
        if lengths is not None:
            x = rnn.pack_padded_sequence(x, torch.tensor(lengths), first, enforce_sorted=False)
        arguments = x, states if kind == "lstm" else states[0]
        parameters = dict(zip(names, weights, strict=True))
        y, last = torch.func.functional_call(module, parameters, arguments)
        if lengths is not None:
            y, _ = rnn.pad_packed_sequence(y, first, total_length=TIME)
        return y.flip(int(first)) if reverse else y, *(last if kind == "lstm" else [last])

    def build(x, *rest):
        inputs = dict(zip(state_names + names, rest, strict=True))
        return getattr(ol, kind)(x, lengths=lengths, reverse=reverse, **inputs, **options)

    x = normal(BATCH, TIME, FEATURES) if first else normal(TIME, BATCH, FEATURES)
    directions = 2 if module.bidirectional else 1
    states = [normal(directions, BATCH, HIDDEN) for _ in state_names]
    weights = [normal(*weight.shape) / 3 for weight in module.parameters()]
    case(kind, expected, x, *states, *weights, build=build)


for kind in "gru", "lstm":
    layer_case(kind)
    layer_case(kind, reverse=True, bias=False, batch_first=True)
    layer_case(kind, np.array([4, 1, 3, 2, 4]), bidirectional=True, batch_first=kind == "gru")


def reset_before(xs, w_ih, w_hh):
    """The GRU of Cho and others, which is ONNX's default."""
    h, ys = torch.zeros(BATCH, HIDDEN, dtype=xs.dtype), []
    (w_ir, w_iz, w_in), (w_hr, w_hz, w_hn) = w_ih.T.chunk(3, 1), w_hh.T.chunk(3, 1)
    for x in xs:
        r, z = (x @ w_ir + h @ w_hr).sigmoid(), (x @ w_iz + h @ w_hz).sigmoid()
        h = (1 - z) * (x @ w_in + (r * h) @ w_hn).tanh() + z * h
        ys.append(h)
    return torch.stack(ys), h[None]


case(
    "gru",
    reset_before,
    normal(TIME, BATCH, FEATURES),
    normal(3 * HIDDEN, FEATURES) / 3,
    normal(3 * HIDDEN, HIDDEN) / 3,
    build=lambda x, w_ih, w_hh: ol.gru(
        x, weight_ih_l0=w_ih, weight_hh_l0=w_hh, bias=False, reset_after=False
    ),
)

"""Compares dropout and the gradients of `while` with PaddlePaddle's static graph.

Run by hand, with `paddlepaddle` and Oarlock installed. It first checks what must agree, and then
prints what each does where docs/differences.md says that they differ.
"""

import itertools

import numpy as np
import paddle
from numpy.testing import assert_allclose

import oarlock as ol

paddle.enable_static()


def in_paddle(function, arrays, cotangent):
    """The result, and the gradient of sum(result * cotangent) for each array."""
    program = paddle.static.Program()
    with paddle.static.program_guard(program):
        xs = [paddle.static.data(f"x{i}", a.shape, a.dtype) for i, a in enumerate(arrays)]
        for x in xs:
            x.stop_gradient = False
        y = function(*xs)
        weights = paddle.static.data("weights", cotangent.shape, cotangent.dtype)
        gradients = paddle.static.gradients(paddle.sum(y * weights), xs)
    feeds = {f"x{i}": a for i, a in enumerate(arrays)} | {"weights": cotangent}
    return paddle.static.Executor(paddle.CPUPlace()).run(program, feeds, [y, *gradients])


def in_oarlock(function, arrays, cotangent, training=True):
    program = ol.Program()
    feeds = {program.input(f"x{i}", a.shape, a.dtype): a for i, a in enumerate(arrays)}
    y = function(*feeds)
    fetches = [y, *ol.gradients(y, list(feeds), cotangent)]
    executor = ol.Executor(program)
    return (executor.step if training else executor.infer)(feeds, fetches)


def both_dropouts(x, cotangent, training=True, **settings):
    def theirs(x):
        return paddle.nn.functional.dropout(x, training=training, **settings)

    ours = in_oarlock(lambda x: ol.dropout(x, **settings), [x], cotangent, training)
    return ours, in_paddle(theirs, [x], cotangent)


def varying_axes(kept):
    return [axis for axis in range(kept.ndim) if np.diff(kept, axis=axis).any()]


def compare_dropout(dtype, training, mode, p, axis):
    """The streams differ, so masks are compared by their laws, and values where the masks agree."""
    x, cotangent = np.random.default_rng(0).uniform(1, 2, (2, 60, 4, 50)).astype(dtype)
    ours, theirs = both_dropouts(x, cotangent, training, mode=mode, p=p, axis=axis)
    masks = [y != 0 for y, _ in (ours, theirs)]
    assert varying_axes(masks[0]) == varying_axes(masks[1])
    draws = np.prod([x.shape[each] for each in varying_axes(masks[0])])
    assert abs(masks[0].mean() - masks[1].mean()) <= 4 * np.sqrt(2 * p * (1 - p) / draws)
    alike = masks[0] == masks[1]
    assert (masks[0] & alike).any() or p == 1
    for our, their in zip(ours, theirs, strict=True):
        assert (our.dtype, our.shape) == (their.dtype, their.shape)
        assert_allclose(our[alike], their[alike], 1e-6)  # Paddle holds p as a float32.


def compare_while(iterations):
    """A recurrence that captures a weight, for as many iterations as the data say."""
    rng = np.random.default_rng(iterations)
    h, w, cotangent = rng.standard_normal((3, 4, 4))
    stop = np.array([iterations - 0.5])

    def theirs(h, w):
        limit, i = paddle.assign(stop), paddle.zeros([1], "float64")
        return paddle.static.nn.while_loop(
            lambda i, h: i < limit, lambda i, h: [i + 1, paddle.tanh(h @ w) + h], [i, h]
        )[1]

    def ours(h, w):
        limit, i = ol.sum(h.program.parameter("limit", stop)), np.float64(0)
        return ol.while_loop(
            lambda i, h: i < limit, lambda i, h: [i + 1, ol.tanh(h @ w) + h], [i, h], 8
        )[1]

    results = in_oarlock(ours, [h, w], cotangent), in_paddle(theirs, [h, w], cotangent)
    for our, their in zip(*results, strict=True):
        assert_allclose(our, their, 1e-11, 1e-12)


def show(title, x, **settings):
    print(title)
    for name, (y, _) in zip(("Oarlock", "Paddle"), both_dropouts(x, x, **settings), strict=True):
        print(f"  {name:8}{np.unique(y)}")


def main():
    dropouts = list(
        itertools.product(
            ["float32", "float64"],
            [True, False],
            ["upscale_in_train", "downscale_in_infer"],
            [0.0, 0.3, 1.0],
            [None, 0, [0, 2]],
        )
    )
    for settings in dropouts:
        compare_dropout(*settings)
    loops = [0, 1, 3, 8]
    for iterations in loops:
        compare_while(iterations)
    print(f"Paddle {paddle.__version__}: {len(dropouts)} dropouts and {len(loops)} loops agree")

    infinities = np.full((64, 2), np.inf, np.float32)
    show("dropout of infinities gives", infinities)
    show("and with axis=0", infinities, axis=0)


if __name__ == "__main__":
    main()

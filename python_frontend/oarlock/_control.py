"""Control flow: `cond`, `while_loop`, `scan` and `recompute`.

Each Python function that these take is traced, as in JAX: it is called once, on symbolic values,
and the ops that it builds become a block (a subgraph). A "nest" is a value, or tuples, lists and
dicts of values, like JAX's pytree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from oarlock import _arrays, _build, _program, _structs
from oarlock._errors import ArgumentError
from oarlock._library import lib
from oarlock._program import Program
from oarlock._value import Operand, Size, Value, listed

Results = TypeVar("Results")


def _leaves(nest: Any) -> list[Any]:
    """Flatten a nest into a list, leaving out None. Dicts are read in the order of their keys."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, list | tuple):
        return [leaf for item in nest for leaf in _leaves(item)]
    return [] if nest is None else [nest]


def _unflatten(nest: Any, values: Iterator[Value]) -> Any:
    """Return a nest with the structure of `nest`, whose leaves are taken from `values`."""
    if isinstance(nest, dict):
        return {key: _unflatten(nest[key], values) for key in sorted(nest)}
    if isinstance(nest, list | tuple):
        items = [_unflatten(item, values) for item in nest]
        construct = getattr(type(nest), "_make", type(nest))  # Named tuples have `_make`.
        return construct(items)
    return None if nest is None else next(values)


def _as_values(program: Program, nest: Any, prototypes: Sequence[Value] = ()) -> list[Value]:
    """Flatten a nest into values, turning numbers and arrays into constants.

    A constant takes the type of the prototype at the same position. If there is none, a Python
    float takes the type of the first floating value in the nest.
    """
    leaves = _leaves(nest)
    floating = [x for x in leaves if isinstance(x, Value) and _arrays.is_floating(x.dtype)]

    def as_value(item: Any, like: Value | None) -> Value:
        if isinstance(item, Value):
            return item
        if isinstance(item, Size):
            return item._build()
        if like is None and type(item) is float and floating:
            like = floating[0]
        dtype = _arrays.natural_dtype(item, "an operand") if like is None else like.dtype
        return _build.constant(program, item, dtype, "an operand")

    others = iter(prototypes)
    return [as_value(item, next(others, None)) for item in leaves]


def _program_of(nest: Any) -> Program:
    """Return the program of the first value in a nest, or else the current program."""
    values = (leaf for leaf in _leaves(nest) if isinstance(leaf, Value))
    return next((value.program for value in values), None) or _program.current()


def _build_op(
    op_type: str,
    operands: list[Value],
    blocks: Mapping[str, Callable[[list[Value]], list[Value]]],
    **attributes: Any,
) -> list[Value]:
    """Build an op whose attributes include blocks, and return its outputs.

    The library calls back each function in `blocks` with the block's arguments. The function builds
    the block's ops and returns its results.
    """
    program = _program_of(operands)
    raised: list[BaseException] = []

    def encode(function: Callable[[list[Value]], list[Value]]) -> _structs.oar_block:
        def build(builder: int, arguments: Any, count: int, _: object) -> None:
            try:
                results = function([program._value(arguments[i]) for i in range(count)])
                with program._building():
                    for result in results:
                        lib.oar_output(builder, result._handle)
            except BaseException as error:  # An exception cannot unwind C code; raise it later.
                raised.append(error)
                lib.oar_builder_fail(builder, b"a block raised an exception")

        return _structs.oar_block(_structs.oar_block_builder(build))

    attributes |= {key: encode(function) for key, function in blocks.items()}
    try:
        with program._lock.opening_blocks():
            return listed(_build.op(op_type, operands, **attributes))
    except Exception:
        if raised:
            raise raised.pop() from None
        raise


def cond(
    predicate: Operand,
    then_fn: Callable[[], Results],
    else_fn: Callable[[], Results],
    *,
    name: str | None = None,
) -> Results:
    """Choose between two computations when the program runs.

    Args:
        predicate: A bool scalar.
        then_fn: Builds the results for a true predicate. It takes no arguments, and may use any
            value that is already built. It returns a value, or tuples, lists or dicts of values.
        else_fn: Builds the results for a false predicate, with the same types and shapes.
        name: The name of the op.

    Returns:
        The results of the chosen branch, in the structure that `then_fn` returned.
    """
    program = _program_of(predicate)
    returned: list[Any] = []
    first_results: list[Value] = []

    def branch(function: Callable[[], Results]) -> list[Value]:
        returned.append(function())
        results = _as_values(program, returned[-1], first_results)
        first_results.extend(results)
        return results

    blocks = {"then_branch": lambda _: branch(then_fn), "else_branch": lambda _: branch(else_fn)}
    results = _build_op("if", _as_values(program, predicate), blocks, name=name)
    unflattened: Results = _unflatten(returned[0], iter(results))
    return unflattened


def while_loop(
    cond_fn: Callable[..., Operand],
    body_fn: Callable[..., Any],
    values: Sequence[Any],
    max_iterations: int,
    *,
    name: str | None = None,
) -> list[Any]:
    """Build the loop `while cond_fn(*values): values = body_fn(*values)`.

    Args:
        cond_fn: Returns a bool scalar.
        body_fn: Returns the next values, with the same types and shapes.
        values: The values before the first iteration.
        max_iterations: The step fails if the condition still holds after this many iterations.
            The loop takes the time of the iterations that it runs, whatever this limit.
        name: The name of the op.

    Returns:
        The values after the last iteration.
    """
    program, nest = _program_of(values), listed(values)

    def condition(carried: list[Value]) -> list[Value]:
        return _as_values(program, cond_fn(*_unflatten(nest, iter(carried))))

    def body(carried: list[Value]) -> list[Value]:
        return _as_values(program, body_fn(*_unflatten(nest, iter(carried))), carried)

    blocks = {"condition": condition, "body": body}
    operands = _as_values(program, nest)
    results = _build_op("while", operands, blocks, max_iterations=max_iterations, name=name)
    return list(_unflatten(nest, iter(results)))


def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    *,
    axis: int = 0,
    reverse: bool = False,
    name: str | None = None,
) -> tuple[Any, Any]:
    """Run `carry, y = fn(carry, x)` for each slice `x` of `xs`, as `jax.lax.scan` does.

    `init`, `xs` and `y` may each be a value, or tuples, lists or dicts of values. `init` and `y`
    may also be None.

    Args:
        fn: Builds one iteration. The carry must keep its types and shapes.
        init: The carry before the first iteration.
        xs: The values to slice.
        axis: The axis along which `xs` is sliced and each `y` is stacked. Its size may be dynamic.
        reverse: Whether to go from the last slice to the first.
        name: The name of the op.

    Returns:
        The last carry, and the stacked `y` of all iterations.
    """
    program = _program_of([xs, init])
    operands = _as_values(program, [init, xs])
    carried = len(_leaves(init))
    returned: list[Any] = []

    def body(arguments: list[Value]) -> list[Value]:
        remaining = iter(arguments)
        pair = fn(_unflatten(init, remaining), _unflatten(xs, remaining))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ArgumentError(f"scan's function must return (carry, y), not {pair!r}")
        if len(_leaves(pair[0])) != carried:
            raise ArgumentError(f"scan carries {init!r}, but its function returns {pair[0]!r}")
        returned.extend(pair)
        return _as_values(program, pair, operands[:carried])

    counts = {"carried": carried, "scanned": len(operands) - carried}
    results = _build_op(
        "scan", operands, {"body": body}, **counts, axis=axis, reverse=reverse, name=name
    )
    carry, ys = _unflatten([init, returned[1]], iter(results))
    return carry, ys


def recompute(fn: Callable[..., Results], *arguments: Any, **keywords: Any) -> Results:
    """Return `fn(*arguments, **keywords)`, with activation checkpointing.

    The backward pass computes the values inside `fn` again, from the values among the arguments,
    instead of keeping them. That trades time for memory, and changes no dropout mask or gradient.
    """
    sources = [leaf for leaf in _leaves([arguments, keywords]) if isinstance(leaf, Value)]
    if not sources:
        raise ArgumentError("recompute needs a value among the arguments to recompute from")
    returned = fn(*arguments, **keywords)
    results = _as_values(sources[0].program, returned)
    marked = _build_op("recompute", results + sources, {}, results=len(results))
    unflattened: Results = _unflatten(returned, iter(marked))
    return unflattened

"""Control flow. Each function that is passed is called once, to build a block of ops."""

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
    """What is in nested tuples, lists and dicts, less any None."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, list | tuple):
        return [leaf for item in nest for leaf in _leaves(item)]
    return [] if nest is None else [nest]


def _unflatten(nest: Any, values: Iterator[Value]) -> Any:
    """The same nest around other leaves."""
    if isinstance(nest, dict):
        return {key: _unflatten(nest[key], values) for key in sorted(nest)}
    if isinstance(nest, list | tuple):
        items = [_unflatten(item, values) for item in nest]
        return getattr(type(nest), "_make", type(nest))(items)
    return None if nest is None else next(values)


def _as_values(program: Program, nest: Any, prototypes: Sequence[Value] = ()) -> list[Value]:
    """A number or an array becomes a constant, of the type of its like if it has one.

    Failing that, a Python float has the type of the first floating value in the nest.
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
    values = (leaf for leaf in _leaves(nest) if isinstance(leaf, Value))
    return next((value.program for value in values), None) or _program.current()


def _build_op(
    op_type: str,
    operands: list[Value],
    blocks: Mapping[str, Callable[[list[Value]], list[Value]]],
    **attributes: Any,
) -> list[Value]:
    program = _program_of(operands)
    raised: list[BaseException] = []

    def encode(function: Callable[[list[Value]], list[Value]]) -> _structs.oar_block:
        def build(builder: int, arguments: Any, count: int, _: object) -> None:
            try:
                results = function([program._value(arguments[i]) for i in range(count)])
                with program._building():
                    for result in results:
                        lib.oar_output(builder, result._handle)
            except BaseException as error:  # It cannot pass through the library.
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
    """What `then_fn()` returns if `predicate`, a bool scalar, is true, and else `else_fn()`.

    Both return a value, or tuples, lists or dicts of them, of the same types and shapes. They may
    use any value that is built already.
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
    """Replace `values` by `body_fn(*values)` for as long as `cond_fn(*values)`, a bool scalar.

    The values keep their types and shapes. If the condition still holds after `max_iterations`
    turns, the step fails. Where the data decide the count, the plan holds that many, so keep it
    tight.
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
    """Run `carry, y = fn(carry, x)` for each slice of `xs`. Return the last carry, and all `y`.

    The carry starts as `init`, and keeps its types and shapes. `xs` are sliced, and `y` stacked,
    along `axis`, whose size the feeds may decide. Each of them is a value, or tuples, lists or
    dicts of values. `init` and `y` may be None.
    """
    program = _program_of([xs, init])
    operands, carried = _as_values(program, [init, xs]), len(_leaves(init))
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
    """`fn(*arguments, **keywords)`, which the backward pass computes again and does not keep.

    That trades time for memory, and changes no mask or gradient. It starts again from the values
    among the arguments.
    """
    sources = [leaf for leaf in _leaves([arguments, keywords]) if isinstance(leaf, Value)]
    if not sources:
        raise ArgumentError("recompute needs a value among the arguments, to start again from")
    returned = fn(*arguments, **keywords)
    results = _as_values(sources[0].program, returned)
    marked = _build_op("recompute", results + sources, {}, results=len(results))
    unflattened: Results = _unflatten(returned, iter(marked))
    return unflattened

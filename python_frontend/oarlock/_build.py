"""Translates a call of an op function, such as `ol.linear(x, 10)`, into a call of `oar_build`.

It names the arguments, sorts them into inputs and attributes, and turns literals (numbers and
arrays) into constants. The C library then validates the op and infers its shapes.
"""

from __future__ import annotations

import ctypes
import numbers
from collections.abc import Sequence
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock import _arrays, _program, _structs, _value
from oarlock._errors import ArgumentError, DataError, ProgramError
from oarlock._library import array_of, encode, encode_optional, integer, lib
from oarlock._registry import Description, Schema, schema_of

if TYPE_CHECKING:
    from oarlock._program import Program
    from oarlock._value import Value

_Slot = tuple[Description, Any]  # An input of the schema, and the argument that was given for it.


def op(op_type: str, *arguments: Any, **keywords: Any) -> Value:
    """Build an op that has one output."""
    result: Value = call(schema_of(op_type), arguments, keywords)
    return result


def call(schema: Schema, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Build an op from its function's arguments, and return the function's result."""
    try:
        given = _bind(schema, arguments, keywords)
        options = {k.name: given.pop(k.name, k.default) for k in schema.keywords}
        program = _program_of(given, options.get("program"))
        with program._lock:
            return _add(program, schema, given, options)
    except (ArgumentError, DataError) as error:
        file, line = _program.caller()
        raise ProgramError(f"{file}:{line}: {schema.type}: {error}") from None
    except ProgramError as error:
        # The mistake is at the user's line, so the frames below this one would only distract.
        raise error.with_traceback(None) from None


# ---- Arguments ----------------------------------------------------------------------------------


def _bind(schema: Schema, arguments: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Map each argument to its name. The library reports unknown and missing names later."""
    names = [argument.name for argument in schema.positional]
    uses = [schema.inputs[name]["use"] for name in schema.operands]
    if uses == ["variadic"] and arguments and isinstance(arguments[0], _value.Value):
        parts = list(takewhile(lambda item: isinstance(item, _value.Value), arguments))
        arguments = [parts, *arguments[len(parts) :]]  # add_n(a, b) means add_n([a, b]).
    required = uses.count("required")
    if schema.is_layer and len(arguments) > required and _is_integer(arguments[required]):
        # In linear(x, 10), the integer is the first attribute and not the optional weight.
        names = [*names[:required], *schema.attributes]
    if len(arguments) > len(names):
        raise ArgumentError(f"too many arguments by position; the op takes ({', '.join(names)})")
    given = dict(zip(names, arguments, strict=False))
    twice = given.keys() & keywords.keys()
    if twice:
        raise ArgumentError(f'"{min(twice)}" is given twice')
    given.update(keywords)
    if schema.type == "split" and np.ndim(given.get("sections", 0)):
        # As in np.split, one argument is either a number of sections or a list of indices.
        given["indices"] = given.pop("sections")
    return given


def _is_integer(item: object) -> bool:
    return isinstance(item, numbers.Integral) and not isinstance(item, bool)


def _in_program(item: object) -> list[Value | _value.Size]:
    """Return the `Value` and `Size` objects in an argument, which may be a list or a tuple."""
    items = item if isinstance(item, list | tuple) else [item]
    return [each for each in items if isinstance(each, _value.Value | _value.Size)]


def _program_of(given: dict[str, Any], chosen: Program | None) -> Program:
    """Find the one program that the arguments belong to. The default is the current program."""
    program = chosen
    for item in (each for argument in given.values() for each in _in_program(argument)):
        own = item.program if isinstance(item, _value.Value) else item._program
        if program is not None and own is not program:
            raise ArgumentError(
                f"{item!r} belongs to another program than the other operands "
                "(an op with no inputs, such as arange, takes program=)"
            )
        program = own
    return _program.current() if program is None else program


def _is_input(schema: Schema, name: str, item: object) -> bool:
    """Whether an argument is an input. Where an attribute has the same name, its type decides."""
    if name not in schema.attributes:
        return name in schema.inputs
    if name in schema.operands:  # A layer's `bias` is a tensor, or says whether to create one.
        return not isinstance(item, bool | np.bool_ | None)
    return name in schema.inputs and bool(_in_program(item))


# ---- Inputs -------------------------------------------------------------------------------------


def constant(program: Program, data: Any, dtype: str, what: str) -> Value:
    """Add a `constant` op that holds `data` as `dtype`."""
    tensor = _arrays.as_feed(None, _arrays.convert(data, dtype, what), dtype)
    return op("constant", tensor, program=program)


def _operand(program: Program, item: Any, dtype: str, like: Value | None, what: str) -> Value:
    """Turn an argument into a value of `dtype`. `like` is the operand, if any, with that type."""
    if isinstance(item, _value.Value):
        return item
    # `oar_scalar_like` takes a double, which would round a large integer, so an int for an integer
    # type becomes a constant below. A float does go to the library, which accepts 2.0 but not 2.5.
    scalar_types = (int, float) if _arrays.is_floating(dtype) else (float,)
    if like is not None and isinstance(item, scalar_types):
        with program._building() as builder:
            handle = lib.oar_scalar_like(builder, like._handle, ctypes.c_double(item))
        return program._value(handle)
    if dtype in ("float16", "bfloat16") and str(getattr(item, "dtype", None)) != dtype:
        wide = _operand(program, item, "float32", None, what)
        # A weak cast gives the literal the half type, but arithmetic still reads it in float32.
        return op("cast", wide, dtype, weak=True)
    if isinstance(item, _value.Size):
        return item._build() if dtype == "int64" else op("cast", item._build(), dtype)
    return constant(program, item, dtype, what)


def _literals_dtype(literals: list[Any], allowed: list[str], what: str) -> str:
    """Choose one type for operands that are all literals: the first floating one, if any."""
    own = [
        "int64" if isinstance(item, _value.Size) else _arrays.natural_dtype(item, what)
        for item in literals
    ]
    dtype = next(filter(_arrays.is_floating, own), own[0])
    return "float32" if dtype not in allowed and "float32" in allowed else dtype


def _sizes(program: Program, item: Any, what: str) -> Value:
    """Turn a shape or a bound that has a dynamic size in it into an int64 value."""
    if not isinstance(item, list | tuple):
        return _operand(program, item, "int64", None, what)
    parts = [op("reshape", size, [1]) if _in_program(size) else [size] for size in item]
    return op("concat", parts) if len(parts) > 1 else _operand(program, parts[0], "", None, what)


def _is_mask(port: Description) -> bool:
    """Whether an input is a mask. Bool and numeric masks differ, so a mask keeps its type."""
    return bool(port["use"] == "optional" and "bool" in port["dtypes"])


def _operands_typed_alike(port: Description, slots: list[_Slot]) -> list[Any]:
    """Return the arguments of all the inputs that accept the same element types as `port`."""
    return [
        item
        for other, item in slots
        if item is not None and other["use"] != "setting" and other["dtypes"] == port["dtypes"]
    ]


def _literal_input(program: Program, port: Description, item: Any, slots: list[_Slot]) -> Value:
    """Turn a literal into a value, with the type of the inputs that accept the same types."""
    what = f'input "{port["name"]}"'
    if port["use"] == "setting":
        return _sizes(program, item, what)
    peers = [item] if _is_mask(port) else _operands_typed_alike(port, slots)
    like = next((peer for peer in peers if isinstance(peer, _value.Value)), None)
    if like is not None:
        return _operand(program, item, like.dtype, like, what)

    dtype = _literals_dtype(peers, port["dtypes"], what)
    _, first = slots[0]
    is_first_floating = isinstance(first, _value.Value) and _arrays.is_floating(first.dtype)
    if is_first_floating and _arrays.is_floating(dtype):
        dtype = first.dtype  # Soft labels and additive masks follow the op's first input.
    return _operand(program, item, dtype, None, what)


def _input_values(program: Program, schema: Schema, given: dict[str, Any]) -> list[Value | None]:
    """Return the op's inputs in order, with None for each one that was left out."""
    slots: list[_Slot] = []
    for name, port in schema.inputs.items():
        argument = given.get(name)
        items = _value.listed(argument) if port["use"] == "variadic" else [argument]
        slots += [(port, item) for item in items]
    values: list[Value | None] = []
    for port, item in slots:
        is_literal = item is not None and not isinstance(item, _value.Value)
        values.append(_literal_input(program, port, item, slots) if is_literal else item)
    return values


# ---- Attributes ---------------------------------------------------------------------------------


def _attribute(schema: Schema, name: str, item: Any) -> _structs.oar_attribute:
    """Encode an attribute by its Python type, which the library compares with the declared one."""
    what = f'attribute "{name}"'
    declared = schema.attributes[name]["type"] if name in schema.attributes else None
    if name == "dtype" and declared == "string":
        item = _arrays.dtype_name(item)

    def attribute_of(kind: int, **fields: Any) -> _structs.oar_attribute:
        return _structs.oar_attribute(encode(name), kind, **fields)

    if declared is None:  # The library reports the unknown name, and suggests a known one.
        return attribute_of(_structs.OAR_ATTRIBUTE_BOOL)
    if _in_program(item):
        raise ArgumentError(f"{what} must be known when the op is built, but {item!r} is not")
    if isinstance(item, str):
        return attribute_of(_structs.OAR_ATTRIBUTE_STRING, s=encode(item, what))
    if declared == "block":
        return attribute_of(_structs.OAR_ATTRIBUTE_BLOCK, block=ctypes.pointer(item))
    if declared == "tensor":
        if not isinstance(item, _structs.oar_feed):
            dtype = _arrays.natural_dtype(item, what)
            item = _arrays.as_feed(None, _arrays.convert(item, dtype, what), dtype)
        return attribute_of(_structs.OAR_ATTRIBUTE_TENSOR, tensor=ctypes.pointer(item))
    if _is_integer(item):
        return attribute_of(_structs.OAR_ATTRIBUTE_INT, i=integer(item, what))

    array = _arrays.as_numbers(item, what)
    if array.ndim > 1:
        raise ArgumentError(f"{what} cannot have {array.ndim} axes")
    if array.ndim and array.size and array.dtype.kind == "f":
        floats = array_of(ctypes.c_double, array.tolist())
        return attribute_of(_structs.OAR_ATTRIBUTE_FLOATS, floats=floats, count=array.size)
    if array.ndim:
        ints = array_of(ctypes.c_int64, [integer(each, what) for each in array.tolist()])
        return attribute_of(_structs.OAR_ATTRIBUTE_INTS, ints=ints, count=array.size)
    if array.dtype.kind == "f":
        return attribute_of(_structs.OAR_ATTRIBUTE_FLOAT, f=float(array))
    if array.dtype.kind == "b":
        return attribute_of(_structs.OAR_ATTRIBUTE_BOOL, b=bool(array))
    return attribute_of(_structs.OAR_ATTRIBUTE_INT, i=integer(int(array), what))


# ---- The op -------------------------------------------------------------------------------------


def _attributes(schema: Schema, given: dict[str, Any]) -> list[_structs.oar_attribute]:
    """Encode the arguments that are not inputs."""
    attributes = []
    for name, item in given.items():
        if name in schema.operands:  # For a layer's `bias`, None means False.
            attributes.append(_attribute(schema, name, bool(item)))
        elif item is not None or name not in schema.attributes:  # None leaves an attribute unset.
            attributes.append(_attribute(schema, name, item))
    return attributes


def _results(schema: Schema, outputs: list[Value], options: dict[str, Any]) -> Any:
    """Arrange the outputs as the op's function returns them: as a list, a tuple or one value."""
    if schema.outputs[-1]["use"] == "variadic":
        return outputs
    wanted = [options.get(f"return_{port['name']}", True) for port in schema.outputs]
    results = tuple(value for value, is_wanted in zip(outputs, wanted, strict=True) if is_wanted)
    return results if len(results) > 1 else results[0]


def _add(program: Program, schema: Schema, given: dict[str, Any], options: dict[str, Any]) -> Any:
    """Add the op. `given` has its inputs and attributes, and `options` its other keywords."""
    operands = {name: item for name, item in given.items() if _is_input(schema, name, item)}
    others = {name: item for name, item in given.items() if name not in operands}
    attributes = _attributes(schema, others)
    inputs = _input_values(program, schema, operands)
    name = options["name"]
    if name is None and not schema.outputs:
        # An update has no output to read its default name from, so that name is chosen here.
        number = max(program.op_types().count(schema.type), program._next_update_number)
        name = f"{schema.type}_{number}"
        program._next_update_number = number + 1
    spec = _structs.oar_op_spec(
        type=encode(schema.type),
        inputs=array_of(ctypes.c_void_p, [None if x is None else x._handle for x in inputs]),
        input_count=len(inputs),
        attributes=array_of(_structs.oar_attribute, attributes),
        attribute_count=len(attributes),
        name=encode_optional(name),
        reuse=bool(options.get("reuse")),
    )
    with program._building() as builder:
        lib.oar_build(builder, ctypes.byref(spec))
        handles = list(takewhile(bool, (lib.oar_builder_output(builder, i) for i in count())))
    if not schema.outputs:
        return _value.Update(name)
    return _results(schema, [program._value(handle) for handle in handles], options)

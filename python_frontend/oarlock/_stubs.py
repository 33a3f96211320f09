"""Generates ops.pyi, the stubs that show the op functions to editors and type checkers."""

from __future__ import annotations

import dataclasses
import textwrap

from oarlock._registry import Argument, Schema, function_schemas

_HEAD = '''\
"""A function for each op type. The package's build writes this file from the op registry."""

from collections.abc import Sequence
from typing import Literal, overload

from numpy.typing import ArrayLike, DTypeLike

from oarlock._program import Program
from oarlock._value import Operand, Size, Update, Value
'''


def _definition(schema: Schema, keywords: list[Argument], returns: str) -> str:
    parameters = "".join(f"    {item},\n" for item in [*schema.positional, "*", *keywords])
    docstring = textwrap.indent(f'"""{schema.docstring()}\n"""', "    ")
    return f"def {schema.type}(\n{parameters}) -> {returns}:\n{docstring}\n"


def _definitions(schema: Schema) -> list[str]:
    """Return one definition, or overloads if a flag such as `return_mask` changes the result."""
    plain, full = (schema.returns(optional_outputs=wanted) for wanted in (False, True))
    if plain == full:
        return [_definition(schema, schema.keywords, plain)]

    def overload(returns: str, annotation: str, *, required: bool) -> str:
        keywords = [
            dataclasses.replace(k, annotation=annotation, required=required)
            if k.name.startswith("return_")
            else k
            for k in schema.keywords
        ]
        return "@overload\n" + _definition(schema, keywords, returns)

    return [
        overload(plain, "Literal[False]", required=False),
        overload(full, "Literal[True]", required=True),
        overload(f"{plain} | {full}", "bool", required=True),
    ]


def stubs() -> str:
    """Return the text of ops.pyi."""
    return "\n".join(
        [_HEAD, *(text for schema in function_schemas() for text in _definitions(schema))]
    )

"""Oarlock trains small neural networks, fast and reproducibly.

Build a `Program` from op functions, or `load` one, and run it with an `Executor`:

    program = ol.Program()
    x = program.input("x", ["batch", 4])
    label = program.input("label", ["batch"], "int64")
    ol.Adam().minimize(ol.cross_entropy(ol.linear(x, units=3), label))
    history = ol.Executor(program).fit({"x": xs, "label": labels}, epochs=10)
"""

import importlib as _importlib
import typing as _typing

from oarlock import _library, ops
from oarlock._arrays import DType as DType
from oarlock._control import cond as cond
from oarlock._control import recompute as recompute
from oarlock._control import scan as scan
from oarlock._control import while_loop as while_loop
from oarlock._data import Data as Data
from oarlock._data import draft_model as draft_model
from oarlock._errors import ArgumentError as ArgumentError
from oarlock._errors import DataError as DataError
from oarlock._errors import DeviceError as DeviceError
from oarlock._errors import Error as Error
from oarlock._errors import FileError as FileError
from oarlock._errors import OutOfMemoryError as OutOfMemoryError
from oarlock._errors import ProgramError as ProgramError
from oarlock._errors import StepError as StepError
from oarlock._errors import UnknownNameError as UnknownNameError
from oarlock._executor import Executor as Executor
from oarlock._executor import create_nccl_id as create_nccl_id
from oarlock._gradients import append_backward as append_backward
from oarlock._gradients import gradients as gradients
from oarlock._optimizers import SGD as SGD
from oarlock._optimizers import Adam as Adam
from oarlock._optimizers import AdamW as AdamW
from oarlock._optimizers import Optimizer as Optimizer
from oarlock._optimizers import ParameterGroup as ParameterGroup
from oarlock._optimizers import RMSprop as RMSprop
from oarlock._optimizers import Schedule as Schedule
from oarlock._program import Initializer as Initializer
from oarlock._program import Program as Program
from oarlock._program import find_checkpoint as find_checkpoint
from oarlock._program import load as load
from oarlock._program import load_checkpoint as load_checkpoint
from oarlock._state import Generator as Generator
from oarlock._training import Training as Training
from oarlock._value import Size as Size
from oarlock._value import Update as Update
from oarlock._value import Value as Value

__version__: str = _library.lib.oar_version().decode()

if _typing.TYPE_CHECKING:
    from oarlock import onnx as onnx
    from oarlock.ops import *  # noqa: F403
else:
    # Op functions are looked up on first use. Type checkers must not see this `__getattr__`, or
    # they would accept every misspelt name as an op.

    def __dir__() -> list[str]:
        return [*globals(), *dir(ops)]

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return [each for each in __dir__() if not each.startswith("_")]
        if name == "onnx":  # Imported on first use, because only it needs the onnx package.
            return _importlib.import_module("oarlock.onnx")
        return getattr(ops, name)

"""Executors: a program compiled for its devices, with its state."""

from __future__ import annotations

import ctypes
import dataclasses
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oarlock import _arrays, _data, _fit, _library, _structs, _training
from oarlock._arrays import Array
from oarlock._errors import ArgumentError, DataError, FileError, ProgramError
from oarlock._handle import ExecutorHandle
from oarlock._library import FilePath, array_of, encode, encode_path, integer, lib
from oarlock._program import Program
from oarlock._state import Generators, State
from oarlock._step_arguments import StepArguments
from oarlock._value import Update, Value, listed, name_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    Feeds = Mapping[str, ArrayLike] | Mapping[Value, ArrayLike] | Mapping[str | Value, ArrayLike]

Fetches = Value | str | Iterable[Value | str]
Updates = Update | str | Iterable[Update | str]

_MAX_CACHED_ARGUMENTS = 64
_NCCL_ID_BYTES = 128


def _names(items: Any) -> tuple[str, ...]:
    items = items if type(items) in (list, tuple, dict) else listed(items)
    return tuple([item if type(item) is str else name_of(item) for item in items])


def _require_mapping(arrays: object, what: str) -> None:
    if not isinstance(arrays, Mapping):
        raise ArgumentError(f"{what} must map names to arrays, but is {type(arrays).__name__}")


def create_nccl_id() -> bytes:
    """An `nccl_id` for `Executor`. One rank makes it, passes it on, and stays until all join."""
    buffer = ctypes.create_string_buffer(_NCCL_ID_BYTES)
    lib.oar_nccl_id_create(buffer)
    return buffer.raw


def _address_of_id(nccl_id: object) -> int | None:
    if not isinstance(nccl_id, bytes) or len(nccl_id) != _NCCL_ID_BYTES:
        raise ArgumentError(f"nccl_id must be the {_NCCL_ID_BYTES} bytes of an ncclUniqueId")
    return ctypes.cast(ctypes.c_char_p(nccl_id), ctypes.c_void_p).value


def _address_of_communicator(communicator: object) -> int:
    mpi = sys.modules.get("mpi4py.MPI")  # Importing it would start MPI.
    if mpi is None or not isinstance(communicator, mpi.Comm):
        raise ArgumentError(f"mpi_communicator must be mpi4py's, not {type(communicator).__name__}")
    if (vendor := mpi.get_vendor()[0]) != "Open MPI":
        raise ArgumentError(f"mpi4py uses {vendor}, and Oarlock works only with Open MPI")
    return int(mpi._addressof(communicator))


@dataclasses.dataclass(frozen=True)
class _FitInputs:
    """What `fit` or `evaluate` reads, and what it measures."""

    training: _training.Training
    data_dir: FilePath | None = None
    train_columns: Any = ()
    eval_columns: Any = ()

    def options(self, **others: Any) -> _structs.oar_fit_options:
        return _structs.oar_fit_options(
            training=ctypes.pointer(_training.to_struct(self.training)),
            data_dir=None if self.data_dir is None else encode_path(self.data_dir),
            train_data=self.train_columns or None,
            train_data_count=len(self.train_columns),
            eval_data=self.eval_columns or None,
            eval_data_count=len(self.eval_columns),
            **others,
        )


class Executor:
    """Runs a program, as it is now, and holds its state.

    Args:
        devices: A replica runs on each: "cpu", or "cuda:0" and so on. "cuda" is every GPU.
        seed: Decides the initial weights, the order of the data and every random op. By
            default it is that of the program's `training`.
        threads: For each replica. By default, they share out the CPUs that the process may use.
        state: Arrays by name, to start from in place of the initial values.
        micro_batches: Each replica takes its samples in this many turns, to need less memory.
        optimize: False uses the reference kernels, no fusion and no shared buffers.
        profile: Time each kernel, for `profile()`.
        debug_nans: Fail a step at the first op that gives a NaN, and name it. This is slow.
        tf32: Let a GPU round the factors of float32 matrix products to 10-bit fractions.
        timeout: The most seconds that a replica waits for another.
        rank: This process's place among `world_size` that meet by an `nccl_id`. Under mpirun none
            of the three is needed, and `world_size=1` runs on its own even there.
        mpi_communicator: An mpi4py communicator, whose processes share each batch.
        local_rows: Each process feeds only its own samples. The batch is these in order of rank.

    Attributes:
        state: Parameters, moments, counts and learning rates. `state[name]` reads a copy, and
            can be assigned to.
        generators: `[replica]` and `[replica, name]` are the states of the random streams.
    """

    def __init__(
        self,
        program: Program,
        devices: str | Sequence[str] = ("cpu",),
        seed: int | None = None,
        threads: int | None = None,
        state: Mapping[Any, ArrayLike] | None = None,
        micro_batches: int = 1,
        optimize: bool = True,
        *,
        profile: bool = False,
        debug_nans: bool = False,
        tf32: bool = False,
        timeout: float = 300,
        rank: int | None = None,
        world_size: int | None = None,
        nccl_id: bytes | None = None,
        mpi_communicator: Any = None,
        local_rows: bool = False,
    ) -> None:
        if not isinstance(program, Program):
            raise ArgumentError(f"expected a Program, not {type(program).__name__}")
        if (rank is None) != (world_size is None) and world_size != 1:
            raise ArgumentError("rank and world_size go together")
        options = _structs.oar_executor_options(
            devices=_library.encode_devices(devices),
            seed=integer(program.training.seed if seed is None else seed, "seed", _library.UINT64),
            threads=0 if threads is None else integer(threads, "threads", range(1, 2**31)),
            optimize=bool(optimize),
            profile=bool(profile),
            debug_nans=bool(debug_nans),
            tf32=bool(tf32),
            micro_batches=integer(micro_batches, "micro_batches", range(1, 2**31)),
            timeout=_library.real(timeout, "timeout"),
            rank=0 if rank is None else integer(rank, "rank", range(2**31)),
            world_size=0
            if world_size is None
            else integer(world_size, "world_size", range(1, 2**31)),
            nccl_id=None if nccl_id is None else _address_of_id(nccl_id),
            mpi_communicator=None
            if mpi_communicator is None
            else _address_of_communicator(mpi_communicator),
            local_rows=bool(local_rows),
        )
        with program._lock:
            pointer = _library.created(
                lib.oar_executor_create, program._handle, ctypes.byref(options)
            )
            self._handle = ExecutorHandle(pointer)
            self._inputs: dict[str, str] = {x.name: str(x.dtype) for x in program.inputs}
            self._training = program.training
        self._program = program
        self._last_fit = _FitInputs(self._training)
        self._description = f"{program!r} on {options.devices.decode()}"
        self._cached_arguments: dict[tuple[tuple[str, ...], tuple[str, ...]], StepArguments] = {}
        self._state = State(self._handle)
        self._generators = Generators(self._handle, lib.oar_executor_replica_count(pointer))
        self._rank: int = lib.oar_executor_rank(pointer)
        self._world_size: int = lib.oar_executor_world_size(pointer)
        if state is not None:
            _require_mapping(state, "state")
            self._state.update(state)

    @property
    def state(self) -> State:
        return self._state

    @property
    def generators(self) -> Generators:
        return self._generators

    @property
    def rank(self) -> int:
        """This process's place among several, or 0."""
        return self._rank

    @property
    def world_size(self) -> int:
        """The number of replicas, in all processes."""
        return self._world_size

    def __repr__(self) -> str:
        return f"<Executor of {self._description}>"

    # ---- One step -------------------------------------------------------------------------------

    def step(
        self, feeds: Feeds, fetch: Fetches = (), updates: Updates | None = None
    ) -> list[Array]:
        """Run the training form, with every optimizer and update or only those in `updates`.

        Returns an array for each of `fetch`, computed from the state at the step's start. Only the
        inputs that these and the updates need have to be fed.
        """
        if updates is None:
            return self._run(lib.oar_executor_step, feeds, fetch)
        names = array_of(ctypes.c_char_p, [encode(name) for name in _names(updates)])
        return self._run(lib.oar_executor_step_with, feeds, fetch, names, len(names))

    def infer(self, feeds: Feeds, fetch: Fetches) -> list[Array]:
        """Run the inference form, which changes no weights. Returns an array for each fetch."""
        return self._run(lib.oar_executor_infer, feeds, fetch)

    def _run(
        self, function: Callable[..., None], feeds: Feeds, fetch: Fetches, *more: object
    ) -> list[Array]:
        if type(feeds) is not dict:
            _require_mapping(feeds, "feeds")
        names = _names(feeds), _names(fetch)
        with self._handle as executor:
            call = self._cached_arguments.get(names)
            if call is None:
                if len(self._cached_arguments) == _MAX_CACHED_ARGUMENTS:
                    self._cached_arguments.clear()
                call = self._cached_arguments[names] = StepArguments(self._inputs, *names)
            _borrowed = call.point_at(feeds.values())
            function(executor, *call.arguments, *more)
            return call.results()

    # ---- A data set -----------------------------------------------------------------------------

    def fit(
        self,
        data: Feeds | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        *,
        steps: int | None = None,
        eval_data: Feeds | None = None,
        eval_fraction: float | None = None,
        eval_every: int | None = None,
        loss: Value | str | None = None,
        metrics: Sequence[Value | str] | None = None,
        shuffle: bool = True,
        callbacks: _fit.Callback | Iterable[_fit.Callback] = (),
        progress: bool | None = None,
        data_dir: FilePath | None = None,
        out: FilePath | None = None,
        overwrite: bool = False,
        resume: bool = False,
        checkpoint_every: int | None = None,
        best_by: str | None = None,
        patience: int | None = None,
    ) -> list[dict[str, Any]]:
        """Train in shuffled batches, and return the lines of metrics.

        A line is as in metrics.jsonl: {"step": 469, "epoch": 1, "split": "eval", "samples": 10000,
        "loss": 0.44, "accuracy": 0.84}. What is not given comes from the program's `training`.
        Ctrl-C stops between two steps, and leaves the executor ready to go on.

        Args:
            data: An array for each input, with a row for each sample.
            epochs: Training ends after `epochs` or `steps`, whichever is first.
            eval_data: Evaluated after each epoch, or every `eval_every` steps.
            eval_fraction: Without `eval_data`, the share of the data to hold out for that.
            metrics: Scalars to report beside the loss.
            callbacks: Each is called with each line, and may use the executor. One that returns
                False ends training.
            progress: Whether to show it. By default, in a terminal or a notebook.
            data_dir: What the program's own data files are relative to.
            out: A folder for the model, metrics, curves and checkpoints. One that holds a run is
                refused, unless `overwrite` or `resume`.
            resume: Go on from the checkpoint in `out`, if there is one. The lines that are returned
                are then those of the whole run.
            checkpoint_every: Save every so many steps, instead of about every ten seconds.
            best_by: What makes an evaluation the best: "loss", or "min:" or "max:" and a metric.
            patience: Stop after this many evaluations in a row that are no better than the best.
        """
        given = {
            "batch_size": batch_size,
            "eval_every": eval_every,
            "checkpoint_every": checkpoint_every,
            "best_by": best_by,
            "patience": patience,
            "loss": loss,
            "metrics": metrics,
        }
        changes: dict[str, Any] = {name: item for name, item in given.items() if item is not None}
        if epochs is not None or steps is not None:
            changes |= {"epochs": epochs, "steps": steps}
        if data is not None:  # The program's evaluation files go with its training files.
            changes |= {"train_data": {}} if data_dir else {"train_data": {}, "eval_data": {}}
        if eval_fraction is not None:
            changes |= {"eval_fraction": eval_fraction, "eval_data": {}}
        fit_inputs = _FitInputs(
            dataclasses.replace(self._training, **changes),
            data_dir,
            self._columns(data, "data"),
            self._columns(eval_data, "eval_data"),
        )
        options = fit_inputs.options(
            out_dir=None if out is None else encode_path(out),
            overwrite=bool(overwrite),
            resume=bool(resume),
            shuffle=bool(shuffle),
        )
        with self._handle as executor:
            earlier, self._last_fit = self._last_fit, fit_inputs
            try:
                history = _fit.run(
                    executor, options, listed(callbacks), progress if self._rank == 0 else False
                )
            except (ArgumentError, DataError, FileError, ProgramError):  # It was refused.
                self._last_fit = earlier
                raise
        return _fit.read_history(out) if resume and out is not None else history

    def evaluate(
        self, data: Feeds | FilePath | None = None, *, data_dir: FilePath | None = None
    ) -> dict[str, Any]:
        """Return the samples, the loss and the metrics of one pass, as `oarlock eval` does.

        Args:
            data: An array for each input, or a table for all. By default, what the last `fit`
                evaluated on, or before any what the program names.
            data_dir: What data files are relative to.
        """
        fit_inputs, fitted = self._last_fit, self._last_fit.training
        has_evaluated = fit_inputs.eval_columns or fitted.eval_data or fitted.eval_fraction
        if data is not None or not has_evaluated:
            training = dataclasses.replace(self._training, loss=fitted.loss, metrics=fitted.metrics)
            if isinstance(data, str | os.PathLike):
                files = dict.fromkeys(training.train_data, data)
                fit_inputs = _FitInputs(dataclasses.replace(training, eval_data=files))
            else:
                fit_inputs = _FitInputs(training, eval_columns=self._columns(data, "data"))
        if data_dir is not None:
            fit_inputs = dataclasses.replace(fit_inputs, data_dir=data_dir)
        with self._handle as executor:
            return _fit.evaluate(executor, fit_inputs.options())

    def predict(
        self,
        data: FilePath | _data.Files,
        out: FilePath,
        *,
        probabilities: bool = False,
        keep: str | Sequence[str] = (),
        fetch: Value | str | None = None,
    ) -> None:
        """Write predictions for files, as `oarlock predict` does. `infer` is for arrays.

        Args:
            data: A table, or a file for each input.
            out: Ends in ".npy" or ".tsv", or else is CSV. "-" is standard output.
            keep: Columns to copy from the table.
            fetch: The value to write. By default, the program's first output.
        """
        options = _structs.oar_predict_options(
            output=None if fetch is None else encode(name_of(fetch)),
            out_file=encode_path(out),
            probabilities=bool(probabilities),
        )
        options.keep, options.keep_count = _data.encode_names(keep)
        if isinstance(data, Mapping):
            options.files, options.file_count = _data.to_structs(data), len(data)
        else:
            options.table = encode_path(data)
        with self._handle as executor:
            notes = _library.text_from(lib.oar_executor_predict, executor, ctypes.byref(options))
        for note in notes.splitlines():
            warnings.warn(note, stacklevel=2)

    def _columns(self, data: Feeds | None, what: str) -> Any:
        """Arrays keep their own types, where the library can convert them batch by batch."""
        data = {} if data is None else data
        _require_mapping(data, what)
        columns = []
        for name, column in zip(_names(data), data.values(), strict=True):
            about = f'input "{name}"'
            array = _arrays.as_numbers(column, about)
            _arrays.check_fits(array, self._inputs.get(name, "float64"), about)
            dtype = _arrays.natural_dtype(array, about)
            array = _arrays.convert(array, dtype, about)
            columns.append(_arrays.as_feed(encode(name), array, dtype))
        return array_of(_structs.oar_feed, columns)

    # ---- Files and reports ----------------------------------------------------------------------

    def save(self, path: FilePath) -> None:
        """Write all state to a safetensors file, which appears whole or not at all."""
        with self._handle as executor:
            lib.oar_executor_save(executor, encode_path(path))

    def load(self, path: FilePath) -> None:
        """Read all state from a safetensors file, or from the best checkpoint in a run's folder.

        After an error, none has changed.
        """
        with self._handle as executor:
            lib.oar_executor_load(executor, encode_path(path))

    def load_weights(self, path: FilePath, *, partial: bool = False) -> str:
        """Read only the parameters, by name, from any safetensors file or index of shards.

        Unless `partial`, it is an error if the file lacks one or has it in another shape, or has a
        weight that the model lacks. Returns a report of what was and was not loaded.
        """
        with self._handle as executor:
            return _library.text_from(
                lib.oar_executor_load_weights, executor, encode_path(path), bool(partial)
            )

    def profile(self) -> str:
        """A table of the last step's kernels and their mean times. It needs `profile=True`."""
        with self._handle as executor:
            return _library.text_from(lib.oar_executor_profile, executor)

    def save_trace(self, path: FilePath) -> None:
        """Write the times of `profile()` as a Chrome trace."""
        with self._handle as executor:
            lib.oar_executor_save_trace(executor, _library.encode_path(path))

    # ---- For the rest of the package ------------------------------------------------------------

    def _check_output(self, path: FilePath) -> None:
        """Refuse a file that this executor was made from or has read, or that a run owns."""
        with self._handle as executor:
            lib.oar_executor_check_output(executor, encode_path(path))

    def _write_file(self, path: FilePath, contents: bytes) -> None:
        """Write any other file, whole or not at all."""
        with self._handle as executor:
            lib.oar_executor_write_file(executor, encode_path(path), contents, len(contents))

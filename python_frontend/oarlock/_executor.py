"""`Executor`, which compiles a program for its devices, holds its state and runs it."""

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

_MAX_CACHED_ARGUMENTS = 1024  # Each combination of feed and fetch names takes a few KiB.
_NCCL_ID_BYTES = 128


def _names(items: Any) -> tuple[str, ...]:
    """Return the names of values or updates. Every step calls this, hence the `type` shortcuts."""
    items = items if type(items) in (list, tuple, dict) else listed(items)
    return tuple([item if type(item) is str else name_of(item) for item in items])


def _require_mapping(arrays: object, what: str) -> None:
    if not isinstance(arrays, Mapping):
        raise ArgumentError(f"{what} must map names to arrays, but is {type(arrays).__name__}")


def create_nccl_id() -> bytes:
    """Create the `nccl_id` with which the executors of several GPU processes find each other.

    One process creates the id and sends it to the others. That process must keep running until all
    of them have made their executors.
    """
    buffer = ctypes.create_string_buffer(_NCCL_ID_BYTES)
    lib.oar_nccl_id_create(buffer)
    return buffer.raw


def _address_of_id(nccl_id: object) -> int | None:
    if not isinstance(nccl_id, bytes) or len(nccl_id) != _NCCL_ID_BYTES:
        raise ArgumentError(f"nccl_id must be the {_NCCL_ID_BYTES} bytes of an ncclUniqueId")
    return ctypes.cast(ctypes.c_char_p(nccl_id), ctypes.c_void_p).value


def _address_of_communicator(communicator: object) -> int:
    mpi = sys.modules.get("mpi4py.MPI")  # Importing mpi4py here would start MPI.
    if mpi is None or not isinstance(communicator, mpi.Comm):
        raise ArgumentError(f"mpi_communicator must be mpi4py's, not {type(communicator).__name__}")
    vendor, _ = mpi.get_vendor()
    if vendor != "Open MPI":
        raise ArgumentError(f"mpi4py uses {vendor}, and Oarlock works only with Open MPI")
    return int(mpi._addressof(communicator))


def _count_or_zero(count: int | None, what: str) -> int:
    """Check a positive count. None becomes 0, which asks the library for its default."""
    return 0 if count is None else integer(count, what, range(1, 2**31))


@dataclasses.dataclass(frozen=True)
class _FitInputs:
    """The settings and data of a `fit` or an `evaluate`. The columns are C arrays of `oar_feed`."""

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
    """Runs a program, and holds its state: the parameters, optimizer moments and random generators.

    The executor takes a snapshot of the program. To run ops that are added later, make a new
    executor and pass it `state=executor.state`.

    Args:
        program: The program to run.
        devices: The devices, such as "cpu" or "cuda:0". "cuda" means every GPU. Each device runs a
            replica: a copy of the model that computes one shard of every batch.
        seed: Decides the initial weights, the order of the data and every random op. The default is
            `program.training.seed`.
        threads: The number of threads for each replica. By default the replicas divide among them
            the CPUs that the process may use.
        state: Arrays by name, to start from in place of the initial values.
        micro_batches: Each replica processes its shard in this many parts and accumulates their
            gradients, which needs less memory.
        optimize: If False, run the reference kernels, with no fusion and no reuse of buffers.
        profile: Time each kernel, for `profile()` and `save_trace()`.
        debug_nans: Fail a step at the first op that gives a NaN, and name that op. This is slow.
        tf32: Let a GPU round the operands of float32 matmuls to TF32, which has a 10-bit mantissa.
        timeout: The longest time, in seconds, that a replica waits for another.
        rank: The index of this process, for GPU processes that mpirun did not start.
        world_size: The number of such processes. `world_size=1` makes this process run alone, even
            under mpirun.
        nccl_id: The id that those processes share, from `create_nccl_id()`. Under mpirun, `rank`,
            `world_size` and `nccl_id` are not needed.
        mpi_communicator: An mpi4py communicator. Each batch is sharded over its processes.
        local_rows: If True, each process feeds only its own shard, and the batch is these shards in
            order of rank. By default each process feeds the whole batch.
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
            threads=_count_or_zero(threads, "threads"),
            optimize=bool(optimize),
            profile=bool(profile),
            debug_nans=bool(debug_nans),
            tf32=bool(tf32),
            micro_batches=integer(micro_batches, "micro_batches", range(1, 2**31)),
            timeout=_library.real(timeout, "timeout"),
            rank=0 if rank is None else integer(rank, "rank", range(2**31)),
            world_size=_count_or_zero(world_size, "world_size"),
            local_rows=bool(local_rows),
        )
        if nccl_id is not None:
            options.nccl_id = _address_of_id(nccl_id)
        if mpi_communicator is not None:
            options.mpi_communicator = _address_of_communicator(mpi_communicator)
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
        self._cached_arguments: dict[tuple[tuple[object, ...], ...], StepArguments] = {}
        self._state = State(self._handle)
        self._generators = Generators(self._handle, lib.oar_executor_replica_count(pointer))
        self._rank: int = lib.oar_executor_rank(pointer)
        self._world_size: int = lib.oar_executor_world_size(pointer)
        if state is not None:
            _require_mapping(state, "state")
            self._state.update(state)

    @property
    def state(self) -> State:
        """The parameters, optimizer moments, step counts and learning rates, by name.

        `state[name]` reads a copy of an array, and `state[name] = array` writes it.
        """
        return self._state

    @property
    def generators(self) -> Generators:
        """The random generators: `generators[replica]`, or `generators[replica, name]`."""
        return self._generators

    @property
    def rank(self) -> int:
        """The index of this process among those that train together, or 0 if it runs alone."""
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
        """Run one step in training mode, which applies the optimizers and `update` ops.

        Args:
            feeds: An array for each input, keyed by the input or its name. Only the inputs that the
                fetches and updates depend on are needed.
            fetch: The values to return, or their names.
            updates: The optimizers and `update` ops to apply, or their names. By default all are
                applied, and with `[]` none is.

        Returns:
            An array for each fetch, computed from the state as it was before the step.
        """
        if updates is None:
            return self._run(lib.oar_executor_step, feeds, fetch)
        names = array_of(ctypes.c_char_p, [encode(name) for name in _names(updates)])
        return self._run(lib.oar_executor_step_with, feeds, fetch, names, len(names))

    def infer(self, feeds: Feeds, fetch: Fetches) -> list[Array]:
        """Run one step in inference mode, and return an array for each fetch.

        Dropout is off, batch norms use their running statistics, and no weight changes. `feeds` and
        `fetch` are as for `step`.
        """
        return self._run(lib.oar_executor_infer, feeds, fetch)

    def _run(
        self, function: Callable[..., None], feeds: Feeds, fetch: Fetches, *more: object
    ) -> list[Array]:
        if type(feeds) is not dict:
            _require_mapping(feeds, "feeds")
        fetched = fetch if type(fetch) is list else listed(fetch)
        with self._handle as executor:
            try:  # Most steps give names, which need no conversion to be the cache's key.
                arguments = self._cached_arguments[tuple(feeds), tuple(fetched)]
            except (KeyError, TypeError):
                arguments = self._arguments_for(_names(feeds), _names(fetched))
            _keep_alive = arguments.point_at(feeds.values())
            function(executor, *arguments.arguments, *more)
            return arguments.results()

    def _arguments_for(self, fed: tuple[str, ...], fetched: tuple[str, ...]) -> StepArguments:
        cache, key = self._cached_arguments, (fed, fetched)
        if key not in cache:
            if len(cache) == _MAX_CACHED_ARGUMENTS:
                # An arbitrary victim keeps most of a cycle that is a little too long.
                del cache[list(cache)[hash(key) % _MAX_CACHED_ARGUMENTS]]
            cache[key] = StepArguments(self._inputs, fed, fetched)
        return cache[key]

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
        """Train on a data set in batches, and return the history of metrics.

        A setting that is not given comes from `program.training`. Ctrl-C stops training between two
        steps, and leaves the executor ready to continue.

        Args:
            data: An array for each input, with a row for each sample. By default the program's own
                training files are read.
            epochs: The number of passes over the data.
            batch_size: The number of samples in each step.
            steps: The number of steps. With `epochs` too, training ends at whichever comes first.
            eval_data: Arrays to evaluate on after each epoch.
            eval_fraction: The fraction of the data to hold out for evaluation, if there is no
                `eval_data`.
            eval_every: Report and evaluate every so many steps, instead of after each epoch.
            loss: The scalar to report as the loss. By default it is the first optimizer's loss.
            metrics: Scalars to report beside the loss.
            shuffle: Whether to shuffle the samples in each epoch.
            callbacks: Functions that are called with each line of the history. A callback may use
                the executor, and ends training by returning False.
            progress: Whether to show progress. By default it is shown in a terminal or a notebook.
            data_dir: The folder that the program's own data files are relative to.
            out: A folder for the run: its model, metrics, curves and checkpoints. A folder that
                already holds a run is refused, unless `overwrite` or `resume` is set.
            overwrite: Replace the run in `out`.
            resume: Continue from the checkpoint in `out`, if there is one. The history then covers
                the whole run.
            checkpoint_every: Save every so many steps, instead of about every ten seconds.
            best_by: How to choose the best evaluation: "loss", "min:METRIC" or "max:METRIC".
            patience: Stop after this many evaluations in a row that are no better than the best.

        Returns:
            A dict for each line of metrics.jsonl, such as {"step": 469, "epoch": 1,
            "split": "eval", "samples": 10000, "loss": 0.44, "accuracy": 0.84}.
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
        if data is not None:
            changes["train_data"] = {}
            if not data_dir:  # Arrays replace the evaluation files too, if no folder is given.
                changes["eval_data"] = {}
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
        show_progress = progress if self._rank == 0 else False
        with self._handle as executor:
            earlier = self._last_fit
            self._last_fit = fit_inputs
            try:
                history = _fit.run(executor, options, listed(callbacks), show_progress)
            except (ArgumentError, DataError, FileError, ProgramError):
                # A call that was refused must not change what `evaluate` measures by default.
                self._last_fit = earlier
                raise
        return _fit.read_history(out) if resume and out is not None else history

    def evaluate(
        self, data: Feeds | FilePath | None = None, *, data_dir: FilePath | None = None
    ) -> dict[str, Any]:
        """Measure the loss and metrics over a data set in inference mode, as `oarlock eval` does.

        Args:
            data: An array for each input, or the path of a table that holds all the inputs. The
                default is the data that the last `fit` evaluated on, or else the evaluation data in
                `program.training`.
            data_dir: The folder that data files are relative to.

        Returns:
            A dict with the number of "samples", the "loss" and each metric.
        """
        fit_inputs = self._last_fit
        fitted = fit_inputs.training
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
        """Read data files and write predictions to a file, as `oarlock predict` does.

        To predict from arrays, use `infer`.

        Args:
            data: The path of a table, or a file for each input.
            out: The file to write. It is CSV unless its name ends in ".npy" or ".tsv". "-" means
                standard output.
            probabilities: Also write the probability of each class, for a classifier.
            keep: Columns to copy from the table to the output.
            fetch: The value to write. The default is the program's first output.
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
        """Wrap a data set's arrays as a C array of `oar_feed`.

        An array keeps its own type if the library has that type. The library then converts one
        batch at a time, which avoids a converted copy of the whole data set.
        """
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
        """Write all state to a safetensors file, atomically."""
        with self._handle as executor:
            lib.oar_executor_save(executor, encode_path(path))

    def load(self, path: FilePath) -> None:
        """Read all state from a safetensors file, or from the best checkpoint in a run's folder.

        If loading fails, the state is unchanged.
        """
        with self._handle as executor:
            lib.oar_executor_load(executor, encode_path(path))

    def load_weights(self, path: FilePath, *, partial: bool = False) -> str:
        """Read only the parameters, by name, from any safetensors file or index of such files.

        Args:
            path: A safetensors file, or the JSON index of a model that is stored in several.
            partial: Load whatever matches. By default it is an error if the file lacks a parameter,
                has one in another shape, or has a weight that the model lacks.

        Returns:
            A report, meant for people, of what was and was not loaded.
        """
        with self._handle as executor:
            return _library.text_from(
                lib.oar_executor_load_weights, executor, encode_path(path), bool(partial)
            )

    def profile(self) -> str:
        """Return a table of the last step's kernels and their mean times. Needs `profile=True`."""
        with self._handle as executor:
            return _library.text_from(lib.oar_executor_profile, executor)

    def save_trace(self, path: FilePath) -> None:
        """Write the kernels' times as a Chrome trace, which is JSON. Needs `profile=True`."""
        with self._handle as executor:
            lib.oar_executor_save_trace(executor, encode_path(path))

    # ---- For the rest of the package ------------------------------------------------------------

    def _check_output(self, path: FilePath) -> None:
        """Raise if writing `path` would replace an input of this executor or a file of a run."""
        with self._handle as executor:
            lib.oar_executor_check_output(executor, encode_path(path))

    def _write_file(self, path: FilePath, contents: bytes) -> None:
        """Write a file atomically, unless `_check_output` would refuse its path."""
        with self._handle as executor:
            lib.oar_executor_write_file(executor, encode_path(path), contents, len(contents))

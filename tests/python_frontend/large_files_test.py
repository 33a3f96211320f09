"""Arrays that are large enough to be memory-mapped, and what happens if their files change."""

import io
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol

ROWS, WIDTH, BATCH = 2100, 4001, 64  # Just over 32 MiB of float32.


@pytest.fixture(scope="module")
def x():
    return np.random.default_rng(0).random((ROWS, WIDTH), np.float32)


@pytest.fixture
def path(tmp_path, x):
    np.save(tmp_path / "x.npy", x)
    os.utime(tmp_path / "x.npy", (0, 0))  # Any write then changes the modification time.
    yield tmp_path / "x.npy"
    shutil.rmtree(tmp_path)


def make_executor(path):
    program = ol.Program()
    y = ol.linear(program.input("x", [-1, WIDTH]), units=1, name="y")
    loss = ol.mean(y * y, name="loss")
    ol.SGD(learning_rate=1e-5).minimize(loss)
    program.training = ol.Training(loss=loss, train_data={"x": path}, batch_size=BATCH)
    return ol.Executor(program, threads=1)


def fit(executor, change=lambda: None, **options):
    def at_a_line(line):
        if line["step"] == 2:
            change()

    executor.fit(steps=5, eval_every=2, callbacks=at_a_line, progress=False, **options)
    return executor.state["y.weight"].tobytes()


def edit(path, offset=1000):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"abcd")


CHANGES = {
    "a smaller array": lambda path, x: np.save(path, x[:10]),
    "another of its size": lambda path, x: np.save(path, x + 1),
    "cut to nothing": lambda path, x: os.truncate(path, 0),
    "cut by a byte": lambda path, x: os.truncate(path, path.stat().st_size - 1),
    "one element": lambda path, x: edit(path),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_stops_the_run_which_then_resumes(path, x, change):
    unbroken, out = fit(make_executor(path)), path.parent / "run"
    with pytest.raises(ol.DataError, match=r"x\.npy: the file changed.* holds step 2"):
        fit(make_executor(path), lambda: CHANGES[change](path, x), out=out)
    np.save(path, x)
    assert fit(make_executor(path), out=out, resume=True) == unbroken


def test_a_write_that_leaves_the_files_time_alone_is_seen(path):
    mapped = np.load(path, mmap_mode="r+")

    def change():
        mapped[:, 7] = 2
        os.utime(path, (0, 0))

    executor = make_executor(path)
    with pytest.raises(ol.DataError, match=r"x\.npy: the file changed"):
        fit(executor, change)
    assert executor.state["optimizer.step"] == 2


def test_touching_linking_or_replacing_the_open_file_is_harmless(path, x):
    def change():
        path.touch()
        path.chmod(0o600)
        os.link(path, path.with_name("link"))
        np.save(path.with_name("other.npy"), x[:10])
        path.with_name("other.npy").replace(path)
        path.with_name("link").unlink()

    assert fit(make_executor(path)) == fit(make_executor(path), change)


@pytest.mark.parametrize("call", ["evaluate", "predict"])
def test_a_change_stops_evaluation_and_prediction(path, call):
    pipe, out = path.with_name("pipe"), path.with_name("out.npy")
    os.mkfifo(pipe)
    program = ol.Program()
    y = ol.sum(program.input("x", [-1, WIDTH]), axis=1) + program.input("z", [-1])
    program.output(y)
    files = {"x": path, "z": pipe}
    program.training = ol.Training(loss=ol.mean(y), eval_data=files)
    executor = ol.Executor(program, threads=1)
    z = io.BytesIO()
    np.save(z, np.zeros(ROWS))

    def cut_once_it_is_open():
        with open(pipe, "wb") as stream:
            os.truncate(path, 4096)
            stream.write(z.getvalue())

    with ThreadPoolExecutor() as pool:
        pool.submit(cut_once_it_is_open)
        with pytest.raises(ol.DataError, match=r"x\.npy: the file changed"):
            executor.evaluate() if call == "evaluate" else executor.predict(files, out)
    assert not out.exists()


@pytest.mark.parametrize("name", ["x.npy", "fortran.npy", "big_endian.npy", "a.npz:x"])
def test_every_layout_trains_as_the_array_in_memory_does(path, x, name):
    file = path.with_name(name.split(":")[0])
    if name == "fortran.npy":
        np.save(file, np.asfortranarray(x))
    elif name == "big_endian.npy":
        np.save(file, x.astype(">f4"))
    elif name == "a.npz:x":
        np.savez(file, odd=np.zeros(3, np.uint8), x=x)
    assert fit(make_executor(path.with_name(name))) == fit(make_executor(path), data={"x": x})


def test_an_npz_gives_very_long_rows_beside_a_small_array(path, x):
    wide, small = x.reshape(21, -1), np.arange(21)
    np.savez(path.with_name("a.npz"), wide=wide, small=small)
    program = ol.Program()
    inputs = program.input("wide", [-1, -1]), program.input("small", [-1, 1])
    program.output(ol.concat(inputs, axis=1))
    files = dict.fromkeys(["wide", "small"], path.with_name("a.npz"))
    ol.Executor(program, threads=1).predict(files, path.with_name("out.npy"))
    assert np.array_equal(np.load(path.with_name("out.npy")), np.column_stack([wide, small]))

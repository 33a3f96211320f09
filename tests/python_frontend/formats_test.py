"""Data files and weights as other programs write them, and errors for unsupported formats."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import sqlite3
import struct
import tarfile
import wave
import zipfile

import numpy as np
import pytest
from PIL import Image

import oarlock as ol

X = np.arange(24, dtype=np.float32).reshape(8, 3)


@pytest.fixture
def read(tmp_path):
    """Read a data file's rows, by predicting with a program that returns its input."""

    def read(file, dtype="float32", rank=2, **settings):
        program = ol.Program()
        program.output(program.input("x", [-1] * rank, dtype) * 1)
        data = ol.Data(tmp_path / file, **settings)
        ol.Executor(program, threads=1).predict({"x": data}, tmp_path / "out.npy")
        return np.load(tmp_path / "out.npy")

    return read


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def zipped(*members, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, contents in members:
            archive.writestr(name, contents)
    return stream.getvalue()


def safetensors(tensors, metadata=None, header_size=0):
    """`tensors` maps names to arrays, or to pairs of a type code and an array of its bits."""
    header, data = {"__metadata__": metadata or {}}, b""
    for name, tensor in tensors.items():
        code, array = tensor if isinstance(tensor, tuple) else (None, tensor)
        code = code or f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode().ljust(header_size)
    return struct.pack("<Q", len(text)) + text + data


# ---- Other kinds of file -------------------------------------------------------------------------


def foreign_files(folder):
    for name, kind in (
        ("png", "PNG"),
        ("jpg", "JPEG"),
        ("gif", "GIF"),
        ("tif", "TIFF"),
        ("pdf", "PDF"),
    ):
        Image.new("RGB", (2, 2)).save(folder / f"a.{name}")
        yield (folder / f"a.{name}").read_bytes(), kind
    database = sqlite3.connect(folder / "a.db")
    database.execute("create table t (a)")
    database.close()
    yield (folder / "a.db").read_bytes(), "SQLite"
    with tarfile.open(folder / "a.tgz", "w:gz") as archive:
        archive.add(folder / "a.png", "a.png")
    yield (folder / "a.tgz").read_bytes(), "tar archive; unpack it"
    with wave.open(str(folder / "a.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
    yield (folder / "a.wav").read_bytes(), "WAV"
    yield bz2.compress(b"a,b\n1,2\n"), "bzip2"
    yield lzma.compress(b"a,b\n1,2\n"), "xz; unpack it"
    yield pickle.dumps(X), "pickle"
    yield zipped(("[Content_Types].xml", ""), ("xl/workbook.xml", "")), "Excel workbook"
    yield zipped(("[Content_Types].xml", ""), ("word/document.xml", "")), "Word"
    yield zipped(("model/data.pkl", "")), "PyTorch"
    yield zipped(("t.csv", "a,b\n1,2\n")), "zip archive; unpack it"
    yield b"PAR1\x15\x04\x15\x20\x15\x24", "Parquet"
    yield b"\x89HDF\r\n\x1a\n\0\0", "HDF5"
    yield b"version https://git-lfs.github.com/spec/v1\nsize 5\n", "Git LFS pointer; fetch"


def test_another_kind_of_file_is_named_wherever_it_is_given(read, tmp_path, classifier):
    path, executor = tmp_path / "given", ol.Executor(classifier)
    uses = [
        lambda: read("given"),
        lambda: read("given", window=2),
        lambda: ol.draft_model(path, "a", tmp_path / "model.pbtxt"),
        lambda: executor.load_weights(path),
        lambda: executor.load(path),
    ]
    for contents, kind in foreign_files(tmp_path):
        path.write_bytes(contents)
        for use in uses:
            with pytest.raises(ol.DataError, match=f"given: .*it is .*{kind}"):
                use()


@pytest.mark.parametrize("header", ["PAR1,b", "BM,b", "BZh9,b", "ID3,b", "[a],b", "{a},b", "<a>,b"])
def test_a_table_that_starts_like_another_kind_is_a_table(read, tmp_path, header):
    (tmp_path / "t.csv").write_text(f"{header}\n1,2\n")
    assert read("t.csv").tolist() == [[1, 2]]


def test_numbers_without_a_header_are_not_taken_for_bad_text(read, tmp_path):
    np.arange(300, dtype=np.uint16).tofile(tmp_path / "tokens.bin")
    with pytest.raises(ol.DataError, match=r"it is binary, and of no known format; .* \.npy"):
        read("tokens.bin", window=2)


def test_json_and_html_are_not_read_as_tables(read, tmp_path):
    for text, kind in ('{"a": 1, "b": 2}\n' * 3, "JSON"), ("\n<!DOCTYPE html>\n<p>1,2", "HTML"):
        (tmp_path / "t.csv").write_text(text)
        with pytest.raises(ol.DataError, match=f"t.csv: not a table: it is an? {kind}"):
            read("t.csv")


# ---- Compression ---------------------------------------------------------------------------------

FIRST, SECOND = gzip.compress(b"a,b\n1,2\n"), gzip.compress(b"3,4\n")


@pytest.mark.parametrize("padding", [0, 1, 100_000])
def test_every_gzip_member_is_read(read, tmp_path, padding):
    zeros = bytes(padding)
    (tmp_path / "t.gz").write_bytes(FIRST + zeros + gzip.compress(b"") + SECOND + zeros)
    assert read("t.gz").tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "rest", [b"3,4\n", b"\0" + SECOND[1:], b"\x1f\0" + SECOND[2:], b"\n" + SECOND, SECOND[:1]]
)
def test_trailing_garbage_after_a_gzip_member_is_refused(read, tmp_path, rest):
    (tmp_path / "t.gz").write_bytes(FIRST + rest)
    with pytest.raises(ol.DataError, match=r"t\.gz: .*gzip stream"):
        read("t.gz")


def test_inflation_stops_at_the_stated_size_or_the_limit(read, tmp_path):
    # The stream is truncated, so inflating all of it would give a different error.
    huge_tail = gzip.compress(b"1" * 2**20) * 2000 + SECOND[:-1]
    starts = {
        npy(X): "holds more than the 96 bytes",
        npy(np.zeros(10**5)): "holds more than the 800000 bytes",
        b"\0\0\x08\1\0\0\0\3": "holds more than the 3 bytes",
        b"\0\0\x08\2\0\xff\0\0\0\xff\0\0": "cut short: its header states",
        b"a,b\n": "it inflates past the limit of 256 MiB",
    }
    for start, message in starts.items():
        (tmp_path / "x.gz").write_bytes(gzip.compress(start) + huge_tail)
        with pytest.raises(ol.DataError, match=f"x.gz: {message}"):
            read("x.gz")
    (tmp_path / "x.npz").write_bytes(zipped(("x.npy", npy(X) + bytes(2**20))))
    with pytest.raises(ol.DataError, match=r"x\.npz: x: holds more than the 96 bytes"):
        read("x.npz")


def test_large_compressed_files_are_read_to_the_end(read, tmp_path):
    x = np.arange(90_000, dtype=np.float32).reshape(-1, 3)
    table = io.BytesIO()
    np.savetxt(table, x, "%d", ",", header="a,b,c", comments="")
    for contents in npy(x), table.getvalue(), safetensors({"x": x}), zipped(("x.npy", npy(x))):
        (tmp_path / "x.gz").write_bytes(gzip.compress(contents, 1))
        assert np.array_equal(read("x.gz"), x)


# ---- Arrays --------------------------------------------------------------------------------------


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_npz_is_read_as_numpy_reads_it(read, tmp_path):
    members = ("x.npy", npy(X)), ("meta.json", "{}"), ("x.npy", npy(-X)), ("bare", npy(X + 1))
    (tmp_path / "a.npz").write_bytes(zipped(*members, ("__MACOSX/._x.npy", "")))
    with np.load(tmp_path / "a.npz") as archive:
        for name in "x", "x.npy", "bare":
            assert np.array_equal(read(f"a.npz:{name}"), archive[name])
    assert np.array_equal(read("a.npz"), -X)


@pytest.mark.parametrize("shift", [0, 2])
def test_a_fortran_array_has_the_same_windows(read, tmp_path, shift):
    series = np.arange(11 * 3 * 2.0).reshape(11, 3, 2)
    np.save(tmp_path / "x.npy", np.asfortranarray(series))
    windows = read("x.npy", "int32", 4, window=3, shift=shift)
    assert np.array_equal(windows, series[shift : shift + 9].reshape(3, 3, 3, 2))
    series[8, 2, 1] = 0.5
    np.save(tmp_path / "x.npy", np.asfortranarray(series))
    with pytest.raises(ol.DataError, match=r"has 0\.5, which int32 cannot hold"):
        read("x.npy", "int32", 4, window=3, shift=shift)


@pytest.mark.parametrize("code", ["i1", "i2", "u2", "u4", "i8", "u8"])
def test_integers_stay_exact(read, tmp_path, code):
    limits = np.iinfo(code)
    x = np.array([[limits.min, min(limits.max, 2**63 - 1), min(limits.max, 2**53 + 1)]], code)
    files = {"a.npy": npy(x), "b.npy": npy(x.astype(">" + code)), "c": safetensors({"x": x})}
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
        assert read(name, "int64").tolist() == x.tolist()


def test_an_integer_that_does_not_fit_is_named_exactly(read, tmp_path):
    for number, code, dtype in (2**53 + 1, "i8", "int32"), (2**64 - 1, "u8", "int64"):
        (tmp_path / "x").write_bytes(safetensors({"x": np.array([[0], [number]], code)}))
        with pytest.raises(ol.DataError, match=f"row 1 has {number}, which"):
            read("x", dtype)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_feeds_and_state_of_any_kind_stay_exact():
    program = ol.Program()
    y = program.input("x", [-1], "int64") - program.parameter("count", np.zeros(2, np.int64))
    executor = ol.Executor(program)
    numbers = [2**53 + 1, 2**63 - 1]
    for given in numbers, np.array(numbers, np.uint64), OnlyDLPack(np.array(numbers)):
        executor.state["count"] = [0, 0]
        assert executor.infer({"x": given}, y)[0].tolist() == numbers
        executor.state["count"] = given
        assert executor.state["count"].tolist() == numbers
    with pytest.raises(ol.DataError, match=f"cannot hold {2**63}"):
        executor.infer({"x": np.array([2**63, 0], np.uint64)}, y)


# ---- Weights -------------------------------------------------------------------------------------

WEIGHTS = {"a.weight": X, "b.weight": X + 1}


@pytest.fixture
def load(tmp_path):
    def load(contents, **options):
        program = ol.Program()
        a, b = (program.parameter(name, np.zeros_like(X)) for name in WEIGHTS)
        program.output(a + b)
        executor = ol.Executor(program)
        (tmp_path / "weights").write_bytes(contents)
        executor.load_weights(tmp_path / "weights", **options)
        return {name: executor.state[name].tolist() for name in WEIGHTS}

    return load


LOADED = {name: array.tolist() for name, array in WEIGHTS.items()}


def test_extra_tensors_that_are_not_weights_are_ignored(load):
    others = {
        "bn.num_batches_tracked": np.array(3),
        "codes": np.zeros(3, np.int8),
        "ids": np.zeros(3, np.uint16),
        "mask": ("BOOL", np.ones(3, bool)),
        "head.weight": X,  # Tied, and saved under both names.
        "adam.of.g.learning_rate": np.array(0.1),
        "adam.of.g.a.weight.exp_avg": -X,
    }
    assert load(safetensors(others | WEIGHTS)) == LOADED


@pytest.mark.parametrize(
    "bias", [X[0], ("BF16", np.zeros(3, "u2")), ("F8_E4M3", np.zeros(3, "u1"))]
)
def test_a_weight_that_the_model_lacks_needs_partial(load, bias):
    contents = safetensors(WEIGHTS | {"a.bias": bias})
    with pytest.raises(ol.DataError, match=r'"a\.bias" is in the file, but not a parameter'):
        load(contents)
    assert load(contents, partial=True) == LOADED


def test_quantized_weights_are_refused(load):
    with pytest.raises(ol.DataError, match=r'"a\.weight" is I8 \[8, 3\] in the file'):
        load(safetensors(WEIGHTS | {"a.weight": X.astype(np.int8)}))


def test_tied_names_share_the_tensor_that_was_kept(load):
    loaded = load(safetensors({"kept": X}, dict.fromkeys(WEIGHTS, "kept")))
    assert loaded == dict.fromkeys(WEIGHTS, X.tolist())


@pytest.mark.parametrize("size", [0x8B1F, 0x088B1F, 0x4B50, 0x10000, 0x0280])
def test_a_header_length_may_equal_another_formats_magic_number(load, read, size):
    assert load(safetensors(WEIGHTS, header_size=size)) == LOADED
    assert np.array_equal(read("weights:a.weight"), X)


def test_an_index_loads_its_shards(load, tmp_path):
    def index(**files):
        names = {f"{name}.weight": file for name, file in files.items()}
        return json.dumps({"metadata": {"total_size": 192}, "weight_map": names}).encode()

    (tmp_path / "1").write_bytes(safetensors({"a.weight": X}, {"b.weight": "a.weight"}))
    (tmp_path / "2").write_bytes(safetensors({"a.weight": -X, "b.weight": X + 1}))
    assert load(index(a="1", b="2")) == LOADED
    assert load(index(a="1")) == dict.fromkeys(WEIGHTS, X.tolist())
    with pytest.raises(ol.DataError, match=r'"b\.weight" is not in its shard 1'):
        load(index(a="1", b="1"))
    with pytest.raises(OSError, match="3: cannot open"):
        load(index(a="1", b="3"))
    with pytest.raises(ol.DataError, match="outside the index's folder"):
        load(index(a="../1"))

"""Arrays in .npy, .npz, IDX and HDF5 files."""

import gzip
import struct
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringleader.trainer import Data, UsageError, read_idx, read_numpy
from ringleader.trainer.data.files import arrays as array_files
from tests.fixtures.feeding import one_by_one, scored

ARRAYS = {
    "x": np.asfortranarray(np.arange(24, dtype="float32").reshape(6, 4)),
    "y": np.arange(6, dtype=">i4"),
    "name": np.array(list("abcdéf")),
}


def idx(array, code=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_gives_what_numpy_saved(tmp_path, save):
    save(tmp_path / "a.npz", **ARRAYS, empty=np.zeros((0, 3)), one=np.float32(2))
    np.testing.assert_equal(
        read_numpy(tmp_path / "a.npz"), ARRAYS | {"empty": np.zeros((0, 3)), "one": 2}
    )


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "packed.npz", "a.idx", "a.idx.gz"])
def test_a_large_array_is_never_wholly_in_memory(tmp_path, monkeypatch, name):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(array_files, "IN_MEMORY_BYTES", 1 << 20)
    array, path = np.repeat(np.arange(32, dtype="u1")[:, None], 1 << 20, 1), tmp_path / name
    if "idx" in name:
        path.write_bytes(gzip.compress(idx(array), 1) if "gz" in name else idx(array))
    else:
        {"a.npy": np.save, "a.npz": np.savez, "packed.npz": np.savez_compressed}[name](path, array)
    tracemalloc.start()
    found = read_idx(path) if "idx" in name else read_numpy(path)
    data = Data.from_arrays(found["arr_0"] if "npz" in name else found)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < array.nbytes / 4
    np.testing.assert_equal(scored(data.subset([31, 2]), 2), array[[31, 2]])


def test_pickles_and_cut_files_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{"a": 1}]))
    with pytest.raises(UsageError, match=r"a\.npz holds pickled objects in x\.npy"):
        read_numpy(tmp_path / "a.npz")
    for name, save in (("b.npy", np.save), ("b.npz", np.savez)):
        save(path := tmp_path / name, np.arange(99))
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(UsageError, match=name):
            read_numpy(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_is_big_endian_and_its_sizes_are_checked(tmp_path, pack):
    (path := tmp_path / "a").write_bytes(pack(idx(ARRAYS["y"], 0x0C)))
    assert scored(Data.from_arrays(read_idx(path))).tolist() == [0, 1, 2, 3, 4, 5]
    path.write_bytes(pack(struct.pack(">HBB3I", 0, 8, 3, *[2**32 - 1] * 3)))
    with pytest.raises(UsageError, match=r"does not match its shape|more than 256 GiB"):
        read_idx(path)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.integers(0, 23), st.binary(max_size=3), st.integers(0, 3), st.booleans())
def test_a_damaged_idx_file_is_read_or_refused(tmp_path_factory, place, new, lost, packed):
    raw = idx(np.ones((3, 4), "u1"))
    raw = raw[:place] + new + raw[place + lost :]
    path = tmp_path_factory.mktemp("idx") / "a"
    path.write_bytes(gzip.compress(raw) if packed else raw)
    try:
        array = read_idx(path)
    except UsageError as error:
        assert str(path) in str(error)
    else:
        assert idx(array, raw[2]) == raw


@pytest.fixture
def recordings(tmp_path):
    for name, rows in (("a.h5", range(3)), ("b.h5", range(0)), ("c.HDF5", range(3, 7))):
        with h5py.File(tmp_path / name, "w") as file:
            file["inputs/x"] = np.outer(rows, [1.0, 2.0])
            file.create_dataset("name", data=[f"é{n}" for n in rows], dtype=h5py.string_dtype())
            file["version"] = 3
    return tmp_path


@pytest.mark.parametrize("workers", [0, 1])
def test_hdf5_rows_run_on_from_file_to_file(recordings, workers):
    found = scored(Data.from_hdf5(recordings, workers=workers))
    assert found["inputs/x"].tolist() == [[n, 2 * n] for n in range(7)]
    assert found["name"].tolist() == [f"é{n}".encode() for n in range(7)]


def test_hdf5_rows_may_vary_and_a_misfit_is_named(recordings):
    with h5py.File(recordings / "d.h5", "w") as file:
        file["inputs/x"] = np.ones((2, 5))
    data = Data.from_hdf5(recordings, {"x": "inputs/x"}, varying=True)
    assert [len(item["x"]) for item in one_by_one(data)] == [2] * 7 + [5] * 2
    with pytest.raises(UsageError, match=r"d\.h5, row 0 is .*float32\[5\]"):
        scored(Data.from_hdf5(recordings, ["inputs/x"]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [(["Name"], "no dataset called Name; did you mean name"), (["name", "version"], "one row for")],
)
def test_wrong_hdf5_fields_are_refused(recordings, fields, message):
    with pytest.raises(UsageError, match=message):
        Data.from_hdf5(recordings, fields)

"""NetCDF, classic and on HDF5, and other relatives of HDF5. The values are worked out by hand."""

import re

import h5py
import numpy as np
import pytest
from scipy.io import netcdf_file

from ringleader.cluster.run.folder import RunFolder
from ringleader.trainer import Data, UsageError
from ringleader.trainer.building.sampling import check_saved, facts
from ringleader.trainer.data.feed import Feed
from tests.fixtures.feeding import scored

NAN = np.nan
AXES = ("time", "lat")


def classic(path, variables, version=1, unlimited=True):
    """Each variable is (axes, values, attributes). SciPy writes the file."""
    with netcdf_file(path, "w", version=version) as file:
        for name, (axes, values, attributes) in variables.items():
            for axis, length in zip(axes, values.shape, strict=True):
                if axis not in file.dimensions:
                    file.createDimension(axis, None if unlimited and axis == "time" else length)
            variable = file.createVariable(name, values.dtype, axes)
            variable[:] = values
            for key, value in attributes.items():
                setattr(variable, key, value)
    return path


def on_hdf5(path, variables):
    with h5py.File(path, "w") as file:
        for name, (_, values, attributes) in variables.items():
            file.create_dataset(name, data=values).attrs.update(attributes)
        for name, (axes, values, _) in variables.items():
            for number, axis in enumerate(axes):
                if axis not in file:
                    mark = "This is a netCDF dimension but not a netCDF variable.         2"
                    file.create_dataset(axis, values.shape[number], "f4").make_scale(mark)
                elif not file[axis].is_scale:
                    file[axis].make_scale(axis)
                if axis != name:
                    file[name].dims[number].attach_scale(file[axis])
    return path


def row(dtype, values, **attributes):
    return {"t": (AXES, np.array([values], dtype), attributes)}


either = pytest.mark.parametrize("write", [classic, on_hdf5])


@either
@pytest.mark.parametrize(
    ("variables", "right"),
    [
        (
            row("i2", [-1200, 350, -9], scale_factor=0.01, add_offset=280.0, _FillValue=-9),
            [268, 283.5, NAN],
        ),
        (row("i2", [1, 2, 3], add_offset=5.0, missing_value=np.int16([2, 3])), [6, NAN, NAN]),
        (row("i1", [-2, -1], _Unsigned="true", scale_factor=0.5, _FillValue=-1), [127, NAN]),
        (row("i1", [-2, 5], _Unsigned="true"), [254, 5]),
        (row("f4", [1e20, 4], missing_value=np.float64(1e20)), [NAN, 4]),
        (row("f4", [9.96921e36, 4]), [NAN, 4]),
        (row("i2", [-32767, 4], scale_factor=0.5), [NAN, 2]),
        (row("i2", [-1, 0, 6], scale_factor=2.0, valid_range=np.int16([0, 5])), [NAN, 0, NAN]),
        (row("i2", [500], scale_factor=0.5, valid_range=np.float32([200, 300])), [250]),
        (row("i2", [4], scale_factor="0.5", missing_value="none"), [2]),
    ],
)
def test_values_are_what_the_cf_conventions_say(tmp_path, write, variables, right):
    found = scored(Data.from_hdf5(write(tmp_path / "a.nc", variables)))
    assert list(found) == ["t"]
    np.testing.assert_allclose(found["t"], [right], rtol=1e-6)


@pytest.mark.parametrize("workers", [0, 1])
def test_each_file_has_its_own_scale_and_a_warning_tells_of_it(tmp_path, capsys, workers):
    classic(tmp_path / "a.nc", row("i2", [8], scale_factor=0.5))
    on_hdf5(tmp_path / "b.nc4", row("i2", [8], scale_factor=0.25))
    assert scored(Data.from_hdf5(tmp_path, workers=workers))["t"].tolist() == [[4], [2]]
    assert capsys.readouterr().err.count("is unpacked by its scale_factor") == 1
    assert scored(Data.from_hdf5(tmp_path, mask_and_scale=False))["t"].tolist() == [[8], [8]]


@either
def test_a_missing_integer_is_a_bad_example_only_if_masking_is_asked_for(tmp_path, write):
    labels = {"y": (("time",), np.int32([3, -1]), {"_FillValue": np.int32(-1)})}
    path = write(tmp_path / "a.nc", labels)
    assert scored(Data.from_hdf5(path))["y"].tolist() == [3, -1]
    data = Data.from_hdf5(path, mask_and_scale=True)
    assert scored(data.subset([0]))["y"].dtype == np.int32
    with pytest.raises(UsageError, match=r"row 1: y in a\.nc holds -1, which its _FillValue"):
        scored(data)


@pytest.mark.parametrize(
    ("variables", "effect"),
    [
        (row("i2", [8], scale_factor=0.5), "is unpacked .* if the task does that too"),
        (row("i1", [-2], _Unsigned="true"), "is read as uint8"),
        (row("f4", [-999], _FillValue=-999.0), "has NaN for"),
        (row("u1", [255], _FillValue=255), "keeps any integers"),
        (row("f4", [1], _FillValue=NAN), None),  # as xarray writes every float
    ],
)
def test_a_task_that_has_not_chosen_is_warned_of_attributes(tmp_path, capsys, variables, effect):
    path = on_hdf5(tmp_path / "a.nc", variables)
    for choice in (True, False):
        Data.from_hdf5(path, mask_and_scale=choice)
    assert not capsys.readouterr().err
    Data.from_hdf5(path)
    printed = capsys.readouterr().err
    assert re.match(f"warning: t in .* {effect}", printed) if effect else not printed


def test_a_run_on_stored_values_resumes_only_with_stored_values(tmp_path):
    """A checkpoint that says nothing of unpacking had none."""
    path = on_hdf5(tmp_path / "a.nc", {"t": (("time",), np.int16([1, 2]), {"scale_factor": 0.5})})

    def resume(**choice):
        pairs = Data.from_hdf5(path, **choice).subset([1, 0]).paired()
        data = Data.mix([pairs]).precompute(lambda pair: pair[0])
        own = facts(Feed(data, "train", 0, True))
        check_saved(RunFolder.at(tmp_path), {"draws": own["draws"]}, own)

    resume(mask_and_scale=False)
    with pytest.raises(UsageError, match=r"(?s)reading of the train data.*mask_and_scale=False"):
        resume()


@either
def test_latitudes_are_no_field_even_if_they_are_as_many_as_the_times(tmp_path, write):
    variables = {
        "t": (AXES, np.float32([[1, 2], [3, 4]]), {}),
        "time": (("time",), np.int32([6, 12]), {}),
        "lat": (("lat",), np.float32([50, 51]), {}),
    }
    path = write(tmp_path / "a.nc", variables)
    np.testing.assert_equal(scored(Data.from_hdf5(path)), {"t": [[1, 2], [3, 4]], "time": [6, 12]})
    with pytest.raises(UsageError, match="the first axis of lat is"):
        Data.from_hdf5(path, ["t", "lat"])


@pytest.mark.parametrize("names", ["a", "abc"])
@pytest.mark.parametrize(("version", "unlimited"), [(1, True), (2, True), (2, False)])
def test_classic_rows_are_found_however_they_are_padded(tmp_path, names, version, unlimited):
    values = np.arange(12).reshape(4, 3)
    arrays = {n: (values + ord(n)).astype(t) for n, t in zip(names, "hbd", strict=False)}
    variables = {name: (AXES, array, {}) for name, array in arrays.items()}
    path = classic(tmp_path / "a.nc", variables, version, unlimited)
    np.testing.assert_equal(scored(Data.from_hdf5(path)), arrays)
    whole = path.read_bytes()
    for kept in (30, len(whole) - 4):
        path.write_bytes(whole[:kept])
        with pytest.raises(UsageError, match="cut short"):
            Data.from_hdf5(path)


def test_a_masked_array_does_not_give_what_is_under_its_mask():
    masked = np.ma.masked_equal([1.0, 9e36], 9e36)
    np.testing.assert_equal(scored(Data.from_arrays(masked)), [1, NAN])
    with pytest.raises(UsageError, match="masked values"):
        Data.from_arrays(np.ma.masked_equal([1, -1], -1))


def test_cdf5_has_wider_counts(tmp_path):
    """The header of `uint64 v(n)`, word for word as the format's specification has it."""

    def wide(*numbers):
        return np.array(numbers, ">u8").tobytes()

    absent = bytes(12)
    header = b"CDF\5" + wide(0) + b"\0\0\0\x0a" + wide(1, 1) + b"n\0\0\0" + wide(2) + absent
    header += b"\0\0\0\x0b" + wide(1, 1) + b"v\0\0\0" + wide(1, 0) + absent + b"\0\0\0\x0b"
    (path := tmp_path / "a.nc").write_bytes(header + wide(16, len(header) + 16, 7, 2**40))
    assert scored(Data.from_hdf5(path))["v"].tolist() == [7, 2**40]


def test_netcdf_beside_hdf5_files_is_not_taken_for_data(tmp_path):
    on_hdf5(tmp_path / "a.h5", row("i2", [1]))
    classic(tmp_path / "grid.nc", row("i2", [2]))
    assert len(Data.from_hdf5(tmp_path)) == 1


def test_matlabs_reversed_axes_are_pointed_out(tmp_path, capsys):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        for name, shape in (("X", (3, 10)), ("y", (1, 10))):
            file.create_dataset(name, shape, "f8").attrs["MATLAB_class"] = b"double"
    with pytest.raises(UsageError, match="in MATLAB, the last axis must count the examples"):
        Data.from_hdf5(tmp_path)
    Data.from_hdf5(tmp_path, ["X"])
    assert "is 10x3 in MATLAB, whose axes HDF5 reverses: it gives 3" in capsys.readouterr().err


def test_a_virtual_dataset_without_its_source_is_not_read_as_zeros(tmp_path):
    on_hdf5(tmp_path / "part.h5", row("i2", [1, 2]))
    layout = h5py.VirtualLayout((1, 2), "i2")
    layout[:] = h5py.VirtualSource("part.h5", "t", (1, 2))
    with h5py.File(tmp_path / "whole.h5", "w") as file:
        file.create_virtual_dataset("t", layout)
    assert scored(Data.from_hdf5(tmp_path / "whole.h5"))["t"].tolist() == [[1, 2]]
    (tmp_path / "part.h5").unlink()
    with pytest.raises(UsageError, match=r"source part\.h5 is missing"):
        Data.from_hdf5(tmp_path / "whole.h5")


def test_a_compression_that_needs_a_plugin_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": (1,), "compression": 32001, "allow_unknown_filter": True}
        file.create_dataset("x", (1,), "f4", **options).id.write_direct_chunk((0,), b"blosc")
    with pytest.raises(UsageError, match="filter 32001; install hdf5plugin"):
        scored(Data.from_hdf5(tmp_path))

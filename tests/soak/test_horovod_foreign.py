"""What `setup` does with a Horovod that someone else built."""

import pytest

from tests.fixtures.horovod.environments import Environment


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "it's a venv")


def test_a_working_foreign_horovod_is_left_alone(environment):
    environment.copy_horovod(version="0.28.1")
    assert "passed a 2-rank all-reduce and is left alone" in environment.run("install.setup(print)")
    assert (environment.packages / "horovod-0.28.1.dist-info").is_dir()


def test_a_broken_foreign_horovod_is_reported_and_not_replaced(environment):
    library = next(environment.copy_horovod(version="0.28.1").glob("tensorflow/mpi_lib*"))
    library.unlink()
    output = environment.run("install.setup(print)")
    assert "SetupError: The Horovod in" in output
    assert "Extension horovod.tensorflow has not been built" in output
    assert "--force" in output
    assert not library.exists()

import pytest

from tests.rigs import slurm_cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    slurm_cluster.require()
    with slurm_cluster.Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running

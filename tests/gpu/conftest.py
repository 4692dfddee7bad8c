import pytest

from ringleader.launcher.gpus import count_gpus

RANKS = 3


@pytest.fixture(scope="session", autouse=True)
def gpus():
    """With fewer GPUs than ranks, they share."""
    if not count_gpus():
        pytest.fail("nvidia-smi lists no GPU", pytrace=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NCCL_SOCKET_IFNAME", "lo")
        patch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        if count_gpus() < RANKS:
            patch.setenv("RINGLEADER_SHARE_GPUS", "1")
        yield

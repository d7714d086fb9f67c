import pytest

from workbench.backends import cuda
from workbench.backends.emulator.compiler import has_numba_cuda

GPU_TESTS = {"test_backends.py", "test_gpu_path.py", "test_kernels.py", "test_stores.py"}


def pytest_ignore_collect(collection_path, config):
    if config.option.markexpr == "gpu" and collection_path.is_file():
        return collection_path.name not in GPU_TESTS  # The others import Jupyter.
    return (collection_path.name == "09-your-own-kernel.ipynb" and not has_numba_cuda()) or None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not cuda.is_available():
        pytest.skip("needs an NVIDIA GPU, its driver and the cuda extra")


@pytest.fixture(params=["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param

import pytest
import torch

from siluet._core import kernels

_HAS_GPU = kernels.has_cuda and torch.cuda.is_available()
_NO_GPU = pytest.mark.skipif(not _HAS_GPU, reason="needs a GPU and a build with SILUET_CUDA")


@pytest.fixture(autouse=True)
def _repeatable():
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=_NO_GPU)])
def device(request):
    return request.param


@pytest.fixture(params=[pytest.param("cuda", marks=_NO_GPU)])
def gpu(request):
    return request.param

"""Both doors on two processes over loopback, beside unchanged models."""

import copy
import os

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard

import siluet.torch as st
from blocks import images, network
from checks import assert_near, joined, kernels_in


def sharded(model):
    mesh = dist.init_device_mesh("cpu", (2,))
    for module in (model[0], model[1], model[4], model):
        fully_shard(module, mesh=mesh)
    return model


def check_data_parallelism(rank, wrap):
    torch.manual_seed(0)
    torch.compiler.reset()
    plain = network()
    for parameter in plain[0].bn.parameters():  # Ones and zeros would hide a missing parameter.
        nn.init.normal_(parameter)
    plain[5].inplace = False  # PyTorch 2.10's FSDP would fail, patched or not
    models = (
        wrap(st.patch(copy.deepcopy(plain))),
        st.patch(wrap(copy.deepcopy(plain)), recompute=True),
        torch.compile(wrap(copy.deepcopy(plain)), backend="siluet"),
        wrap(plain),
    )
    torch.manual_seed(1 + rank)
    x, results = images(), []
    for model in models:
        out = model(x)
        assert ("_NormalizeBackward" in kernels_in(out)) == (model is not models[-1])
        out.square().sum().backward()
        gradients = [getattr(p.grad, "full_tensor", p.grad.clone)() for p in model.parameters()]
        results.append([out, joined(gradients), joined(model.buffers())])
    for result in results[:-1]:
        assert_near(result, results[-1])


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.BatchNorm2d(8, momentum=None), nn.BatchNorm2d(8)
        self.last = st.BatchNormAct(8, activation="mish")

    def forward(self, x):
        return self.last(F.elu(self.second(F.silu(self.first(x))) + x))


def check_sync_batch_norm(rank, first_share):
    """The reference is plain BatchNorm on the whole batch, in one process."""
    torch.manual_seed(0)
    plain, (x, grad) = Residual().double(), torch.randn(2, 5, 8, 16, 16, dtype=torch.float64)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(st.patch(copy.deepcopy(plain)))
    share = slice(first_share, None) if rank else slice(first_share)

    x = (x + 100).requires_grad_()
    expected = plain(x)
    grad_x, *of_parameters = torch.autograd.grad(expected, [x, *plain.parameters()], grad)
    own = x[share].detach().requires_grad_()
    out = model(own)
    grad_own, *summed = torch.autograd.grad(out, [own, *model.parameters()], grad[share])
    summed = joined(summed)
    dist.all_reduce(summed)
    assert_near(
        [out, grad_own, summed, *model.buffers()],
        [expected[share], grad_x[share], joined(of_parameters), *plain.buffers()],
        1e-9,
    )
    assert_near([model.eval()(own)], [plain.eval()(own)], 1e-9)


def worker(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for wrap in (nn.parallel.DistributedDataParallel, sharded):
        check_data_parallelism(rank, wrap)
    for first_share in (2, 1, 0):  # One image is too small to fuse, but must still take part.
        check_sync_batch_norm(rank, first_share)
    dist.barrier()
    os._exit(0)  # now and then, gloo's threads abort an interpreter that shuts down


@pytest.mark.filterwarnings("ignore")
def test_ddp_fsdp_and_sync_batch_norm(tmp_path):
    assert torch.multiprocessing.spawn(worker, (tmp_path / "store",), nprocs=2, join=True) is None

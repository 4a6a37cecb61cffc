"""Patched models on two processes over loopback, beside unpatched ones."""

import copy
import os

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import siluet.torch as st
from test_patch import assert_near, images, joined, kernels_in, network


def sharded(model):
    mesh = dist.init_device_mesh("cpu", (2,))
    for module in (model[0], model[4], model):
        fully_shard(module, mesh=mesh)
    return model


def synchronized(model):
    # On the CPU, PyTorch's SyncBatchNorm runs in evaluation only, and not under DDP.
    return sharded(nn.SyncBatchNorm.convert_sync_batchnorm(model).eval())


def worker(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for wrap in (nn.parallel.DistributedDataParallel, sharded, synchronized):
        torch.manual_seed(0)
        plain = network()
        plain[5].inplace = False  # PyTorch 2.10's FSDP would fail, patched or not
        models = (
            wrap(st.patch(copy.deepcopy(plain))),
            st.patch(wrap(copy.deepcopy(plain))),
            wrap(plain),
        )
        torch.manual_seed(1 + rank)
        x, results = images(), []
        for model in models:
            out = model(x)
            assert bool(kernels_in(out)) == (model is not models[-1])
            out.square().sum().backward()
            gradients = [getattr(p.grad, "full_tensor", p.grad.clone)() for p in model.parameters()]
            results.append([out, joined(gradients), joined(model.buffers())])
        assert_near(results[0], results[2])
        assert_near(results[1], results[2])
    dist.barrier()
    os._exit(0)  # now and then, gloo's threads abort an interpreter that shuts down


@pytest.mark.filterwarnings("ignore")
def test_ddp_fsdp_and_sync_batch_norm(tmp_path):
    assert torch.multiprocessing.spawn(worker, (tmp_path / "store",), nprocs=2, join=True) is None

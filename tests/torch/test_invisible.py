"""Other tools cannot tell that a model is patched, or that a kernel has run."""

import copy
import gc
import io
import pickle
import weakref
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao.quantization import fuse_modules
from torch.fx.experimental.optimization import fuse
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._script import script
from torch.nn.utils import parametrizations, parametrize

import siluet.torch as st
from blocks import Conv, images, network, own_modules
from checks import assert_near, kernels_in, step, twins
from siluet.torch import _runtime
from support import run_python


def block():
    return nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU())


def test_every_module_keeps_its_type_and_its_pickle():
    model = network()
    types = [*map(type, model.modules())]
    st.patch(model, recompute=True)(images())
    assert [*map(type, model.modules())] == types
    assert b"siluet" not in pickle.dumps(model)
    assert b"siluet" not in pickle.dumps(copy.deepcopy(model))


def test_a_saved_model_loads_where_only_its_classes_are_allowed():
    model, file, x = st.patch(block().eval()), io.BytesIO(), images()
    torch.save(model, file)
    file.seek(0)
    with torch.serialization.safe_globals([*map(type, model.modules())]):
        assert_near([torch.load(file)(x)], [model(x)])


def test_a_patched_model_of_release_0_1_0_loads():
    model = torch.load(Path(__file__).with_name("release_0_1_0.pt"), weights_only=False)
    convolution, norm, _ = model.train()
    assert [*map(type, model)] == [nn.Conv2d, nn.BatchNorm2d, nn.SiLU]
    x = torch.randn(4, convolution.in_channels, 32, 32)
    expected = F.silu(F.batch_norm(convolution(x), None, None, norm.weight, norm.bias, True))
    assert_near([model(x)], [expected])
    assert kernels_in(model(x)) == ["_NormalizeBackward"]
    assert b"siluet" not in pickle.dumps(model)


def test_a_shared_activation_is_fused_but_never_changed():
    shared = nn.SiLU()
    before, model = dict(vars(shared)), Conv(8)
    model.act = shared
    assert kernels_in(st.patch(model)(images())) == ["_NormalizeBackward"]
    assert vars(shared) == before
    assert kernels_in(shared(images().requires_grad_())) == []


def test_a_models_own_activation_is_fused_where_its_parent_cannot_be_traced():
    class Branching(Conv):
        def forward(self, x):
            return self.act(self.conv(x)) if x.dim() == 4 else x

    assert kernels_in(st.patch(Branching(8))(images())) == ["_ActivateBackward"]


def test_a_part_that_joins_later_is_patched():
    holder = st.patch(nn.ModuleDict())
    holder["new"] = Conv(8)
    assert kernels_in(holder["new"](images())) == ["_NormalizeBackward"]


def test_a_replica_runs_on_its_own_parts():
    model, x = st.patch(Conv(8)), images()
    replica = model._replicate_for_data_parallel()
    replica._modules["act"] = nn.Mish()
    assert_near([replica(x)], [F.mish(model.bn(model.conv(x)))])


def test_a_module_that_takes_anothers_attributes_keeps_its_own_forward():
    model, x = st.patch(Conv(8)), images()
    average = copy.deepcopy(model)
    for name, value in vars(model).items():  # As Ultralytics' ModelEMA does.
        if not name.startswith("_"):
            setattr(average, name, value)
    average.act = nn.Mish()
    assert_near([average(x)], [F.mish(model.bn(model.conv(x)))])
    wrapper = nn.Flatten()
    vars(wrapper).update(vars(model))
    assert wrapper(x).dim() == 2


def test_a_patched_model_is_freed():
    model = st.patch(network())
    model(images())
    weight = weakref.ref(model[0].conv.weight)
    del model
    gc.collect()
    assert weight() is None


@pytest.mark.filterwarnings("ignore")
def test_tools_that_compare_types_find_the_modules():
    model, x = st.patch(block().eval()), images()
    for folded in (fuse_modules(model, [["0", "1", "2"]]), fuse(model)):
        assert not any(isinstance(module, nn.BatchNorm2d) for module in folded.modules())
        assert_near([folded(x)], [model(x)])


@pytest.mark.parametrize("patch_first", [True, False])
def test_parametrizations_come_and_go(patch_first):
    model, x = nn.Sequential(Conv(8), Conv(8)), images()
    expected = copy.deepcopy(model)(x)
    steps = [
        lambda: st.patch(model, recompute=True),
        lambda: parametrizations.weight_norm(model[1].conv),
    ]
    for do in steps if patch_first else steps[::-1]:
        do()
    assert_near([model(x), copy.deepcopy(model)(x)], [expected] * 2)
    parametrize.remove_parametrizations(model[1].conv, "weight")
    assert_near([model(x)], [expected])
    assert kernels_in(st.unpatch(model)(x)) == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [lambda: st.patch(network()), own_modules], ids=["patched", "own"])
@pytest.mark.parametrize("capture", [script, torch.fx.symbolic_trace])
def test_models_can_be_scripted_and_traced(make, capture):
    model, x = make().eval(), images()
    expected = model(x)
    assert_near([capture(model)(x)], [expected])
    assert kernels_in(model(x)) == kernels_in(expected)


@pytest.mark.parametrize("make", [lambda: st.patch(nn.SiLU()), st.SiLU])
@pytest.mark.parametrize("pre_dispatch", [True, False])
def test_a_capture_records_the_whole_computation(make, pre_dispatch):
    graph, x = make_fx(make(), pre_dispatch=pre_dispatch)(images()), images()
    assert torch.equal(graph(x), F.silu(x))


@pytest.mark.parametrize("make", [lambda: st.patch(nn.SiLU(True)), lambda: st.SiLU(True)])
def test_a_change_in_place_is_seen_by_modes_and_refused_where_pytorch_refuses(make):
    x, weight = images(), images().requires_grad_()
    expected = x.clone()
    with torch.autograd.graph.allow_mutation_on_saved_tensors():
        product = (weight * x).sum()
        make()(x)
        assert torch.equal(torch.autograd.grad(product, weight)[0], expected)
    with torch.inference_mode():
        x = images()
    with pytest.raises(RuntimeError, match="inference tensor"):
        make()(x)


def test_an_attribute_that_the_class_ignores_is_ignored():
    model, x = nn.GELU(), images()
    model.inplace, kept = True, x.clone()
    assert st.patch(model)(x) is not x
    assert torch.equal(x, kept)


def test_running_statistics_change_as_quietly_as_pytorchs():
    patched, plain = twins(nn.BatchNorm2d(8).bfloat16())
    x = images().bfloat16()
    for model in (patched, plain):
        (model(x[:1]).sum() + model(x).sum()).backward()
    assert_near(patched.buffers(), plain.buffers(), 2**-7)


def test_the_own_batch_norm_is_converted_and_updated_like_pytorchs():
    ours = nn.Sequential(st.BatchNormAct(8, activation="elu", options={"alpha": 0.5}))
    theirs, x = nn.Sequential(nn.BatchNorm2d(8), nn.ELU(0.5)), 3 * images() + 1
    for model in (ours, theirs):
        torch.optim.swa_utils.update_bn([x, 2 * x], model)
    assert_near(ours.state_dict().values(), theirs.state_dict().values())
    ours = nn.SyncBatchNorm.convert_sync_batchnorm(pickle.loads(pickle.dumps(ours)))
    assert isinstance(ours[0], nn.SyncBatchNorm)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for training in (True, False):
        assert_near(step(ours.train(training), x), step(theirs.train(training), x))


@pytest.mark.parametrize(("capability", "has_kernels"), [((7, 5), False), ((8, 0), True)])
def test_an_older_gpu_is_left_to_pytorch(monkeypatch, capability, has_kernels):
    monkeypatch.setattr(_runtime.kernels, "has_cuda", True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert _runtime._gpu_has_kernels.__wrapped__(0) is has_kernels


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_inference_allocates_one_output(dtype, monkeypatch):
    model, x = st.patch(nn.Sequential(nn.BatchNorm2d(8), nn.SiLU())).to(dtype).eval(), images()
    allocated, empty_like = [], torch.empty_like
    monkeypatch.setattr(torch, "empty_like", lambda x: allocated.append(x) or empty_like(x))
    model(x.to(dtype))
    assert len(allocated) == 1


def test_without_a_private_name_pytorchs_operators_run():
    code = """
import torch
del torch._C._any_requires_grad, torch._C._autograd._top_saved_tensors_default_hooks
import siluet.torch as st
model = torch.nn.Sequential(st.ConvBlock(8, 8), torch.nn.SiLU(), st.LayerNormAct(16), st.Dropout())
x = torch.randn(4, 8, 16, 16)
st.patch(model)(x).sum().backward()
found = st.report(model, x)
print(found.share, "lacks torch._C:_any_requires_grad" in str(found))
"""
    assert run_python("-c", code).stdout == "0.0 True\n"

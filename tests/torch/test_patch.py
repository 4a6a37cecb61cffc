"""A patched model does whatever the original did, however it is used."""

import contextlib
import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import siluet.torch as st
from blocks import Conv, Mlp, images, network, own_modules
from checks import assert_near, kernels_in, saved_bytes, step, twins


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_same_results_gradients_and_statistics(device, memory_format, training):
    patched, plain = twins(network().to(device).train(training))
    for _ in range(2):
        x = images(device).to(memory_format=memory_format)
        assert_near(step(patched, x), step(plain, x))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_near([patched(x)], [plain(x)])


def test_patching_changes_nothing_that_is_saved_and_can_be_undone():
    model = network()
    keys, parameters, text = list(model.state_dict()), list(model.parameters()), repr(model)
    attributes = [set(vars(module)) for module in model.modules()]
    assert st.patch(st.patch(model)) is model
    assert (list(model.state_dict()), repr(model)) == (keys, text)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    expected = {"_ActivateBackward", "_ConvolveBackward", "_GatedBackward", "_NormalizeBackward"}
    assert set(kernels_in(model(images()))) == {*expected, "_RelayBackward"}
    assert kernels_in(st.unpatch(model)(images())) == []
    assert [set(vars(module)) for module in model.modules()] == attributes


def test_a_part_can_be_unpatched():
    model = st.patch(nn.Sequential(Conv(8), Conv(8)))
    assert st.report(model, images()).share == 1
    st.unpatch(model[0])
    assert kernels_in(model(images())) == ["_NormalizeBackward"]


def test_copies_are_patched_and_independent():
    model, x = st.patch(network()), images()
    other = copy.deepcopy(model)
    assert_near(step(other, x), step(model, x), 0)
    assert kernels_in(other(x))
    assert other[0].bn.num_batches_tracked == 1 + model[0].bn.num_batches_tracked


class Reordered(Conv):
    def forward(self, x):
        return self.bn(self.act(self.conv(x)))


class Doubled(nn.SiLU):
    def forward(self, x):
        return 2 * super().forward(x)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def double_output(module):
    module.register_forward_hook(lambda _module, _inputs, out: 2 * out)


CHANGES = {
    "a hook on the norm": lambda m: double_output(m[0].bn),
    "a hook before the activation": lambda m: m[1][2].register_forward_pre_hook(
        lambda _, x: x[0] + 1
    ),
    "a hook on the gate": lambda m: double_output(m[4].act_fn),
    "a hook on the last projection": lambda m: double_output(m[4].down_proj),
    "a wrapped last projection": lambda m: setattr(
        m[4], "down_proj", nn.Sequential(m[4].down_proj, nn.Softsign())
    ),
    "a function for an activation": lambda m: (
        delattr(m[4], "act_fn"),
        setattr(m[4], "act_fn", torch.sin),
    ),
    "an overriding activation": lambda m: setattr(m[0], "act", Doubled()),
    "a forward on the instance": lambda m: setattr(m[3], "forward", torch.sin),
    "another order": lambda m: setattr(m[0], "__class__", Reordered),
    "an overriding sequence": lambda m: setattr(m[1], "__class__", Residual),
    "another setting": lambda m: setattr(m[3], "alpha", 2.0),
    "SyncBatchNorm": nn.SyncBatchNorm.convert_sync_batchnorm,
}


@pytest.mark.parametrize("before", [True, False], ids=["before patching", "after patching"])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_other_data_flows_keep_their_results(change, before):
    plain, x = network(), images()
    patched = copy.deepcopy(plain) if before else st.patch(copy.deepcopy(plain))
    change(plain)
    change(patched)
    assert_near(step(st.patch(patched) if before else patched, x), step(plain, x))


@pytest.mark.parametrize("cls", [nn.SiLU, nn.BatchNorm2d.__base__, Conv, nn.Sequential])
def test_a_forward_replaced_on_the_class_is_followed(cls, monkeypatch):
    (patched, plain), x = twins(network().eval()), images()
    patched(x)
    monkeypatch.setattr(cls, "forward", lambda _, x: x.sin())
    assert_near([patched(x)], [plain(x)])


@torch.no_grad()
def test_inference_overwrites_only_what_nobody_else_holds():
    (patched, plain), x, seen = twins(Conv(8).eval()), images(), []
    patched.conv.register_forward_hook(lambda _module, _inputs, out: seen.append(out))
    assert_near([patched(x), *seen], [plain(x), plain.conv(x)])
    patched.conv, kept = nn.Identity(), x.clone()
    assert_near([patched(x), x], [plain.act(plain.bn(kept)), kept])


UNUSUAL_NORMS = {
    "no weight": lambda: nn.BatchNorm2d(8, affine=False),
    "no running statistics": lambda: nn.BatchNorm2d(8, track_running_stats=False),
    "a parametrized weight": lambda: nn.utils.parametrize.register_parametrization(
        nn.BatchNorm2d(8), "weight", nn.Softsign()
    ),
}


@pytest.mark.parametrize("make", UNUSUAL_NORMS.values(), ids=UNUSUAL_NORMS)
@torch.no_grad()
def test_inference_with_an_unusual_norm(make):
    model, x = nn.Sequential(nn.Conv2d(8, 8, 1), make(), nn.SiLU()).eval(), images()
    expected = model(x)
    assert_near([st.patch(model)(x)], [expected])
    model[1] = nn.BatchNorm2d(9).eval()
    with pytest.raises(RuntimeError, match="should contain 8 elements"):
        model(x)


def test_global_hooks_see_every_module():
    calls = []
    patched, plain = twins(network())
    with nn.modules.module.register_module_forward_hook(
        lambda m, *_: calls.append(type(m).__name__)
    ):
        patched(images())
        half = len(calls)
        plain(images())
    assert calls[:half] == calls[half:]


def test_autocast_is_no_further_from_float64(device):
    patched, plain = twins(network().to(device))
    x = images(device)
    exact = step(copy.deepcopy(plain).double(), x.double())
    errors, types = [], []
    for model in (patched, plain):
        results = step(model, x, torch.autocast(device, torch.bfloat16)(model))
        errors.append(
            torch.stack([(a - b).norm() for a, b in zip(results[:2], exact, strict=False)])
        )
        types.append([result.dtype for result in results])
    assert types[0] == types[1]
    assert (errors[0] <= 1.25 * errors[1]).all()


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_repeats_the_dropout_mask(device, reentrant):
    model = st.patch(
        nn.Sequential(nn.SELU(), nn.AlphaDropout(0.3), Mlp(16), nn.Dropout()).to(device)
    )
    x, gradients = images(device).requires_grad_(), []
    for call in (model, lambda x: checkpoint(model, x, use_reentrant=reentrant)):
        torch.manual_seed(1)
        call(x).square().sum().backward()
        gradients.append(x.grad)
        x.grad = None
    assert kernels_in(model(x)).count("_DropBackward") == 2
    assert torch.equal(*gradients)


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_is_recomputed_alike_under_a_mode_that_watches(reentrant):
    model = st.patch(nn.Sequential(Conv(8), Mlp(16), nn.Dropout()))
    x, gradients = images().requires_grad_(), []
    for watcher in (contextlib.nullcontext(), FlopCounterMode(display=False)):
        torch.manual_seed(1)
        loss = checkpoint(model, x, use_reentrant=reentrant).square().sum()
        with watcher:
            loss.backward()
        gradients.append(x.grad)
        x.grad = None
    assert torch.equal(*gradients)


@pytest.mark.parametrize("norm", [nn.modules.batchnorm._BatchNorm(32), nn.GroupNorm(4, 32)])
def test_outputs_have_pytorchs_strides(norm):
    norm._check_input_dim = lambda _: None
    patched, plain = twins(nn.Sequential(norm, nn.SiLU()))
    last = torch.randn(4, 10, 10, 64).permute(0, 3, 1, 2)
    volume = torch.randn(4, 5, 5, 5, 32).movedim(-1, 1)
    for x in (torch.randn(4, 100, 32).mT, last[:, ::2], last[:, :32].mT, volume):
        assert patched(x).stride() == plain(x).stride()
        assert_near([patched(x)], [plain(x)])


def test_what_has_no_kernel_goes_to_pytorch():
    x, beta = images().requires_grad_(), nn.Parameter(torch.tensor(1.0))
    st.patch(nn.SiLU())(x).sgn().sum().backward()  # a gradient with no memory
    assert not x.grad.any()
    st.swish(x, beta).sum().backward()
    assert beta.grad > 0
    assert torch.equal(st.patch(nn.ELU(1e-20))(x), nn.ELU(1e-20)(x))


def test_double_backward(device):
    def penalty(model):
        def call(x):
            return torch.autograd.grad(model(x).square().sum(), x, create_graph=True)[0]

        return step(model, x, call)

    x = images(device).requires_grad_()
    assert_near(*map(penalty, twins(network().to(device))), 1e-3)


def test_torch_func():
    def per_sample_gradients(model):
        def loss(parameters, sample):
            return torch.func.functional_call(model, parameters, sample).square().sum()

        gradient = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))
        return gradient(dict(model.named_parameters()), batches).values()

    batches = torch.stack([images(), images()])
    assert_near(*map(per_sample_gradients, twins(network().eval())), 0)


MODELS = {"patched": lambda: st.patch(network()), "own modules": own_modules}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_compiles_without_a_graph_break(make):
    model, x = make().eval(), images()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_near(step(model, x, compiled), step(model, x))


def test_a_compiler_is_given_the_same_operators_patched_or_not():
    graphs = []

    def backend(graph, _inputs):
        graphs.append([node.target for node in graph.graph.nodes if node.op.startswith("call")])
        return graph

    for model in twins(network().eval()):
        torch.compile(model, fullgraph=True, backend=backend)(images())
    assert graphs[0] == graphs[1] != []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_exports_standard_operators(make):
    pytest.importorskip("onnxscript")
    pytest.importorskip("onnxruntime")
    model, x = make().eval(), images()
    program = torch.export.export(model, (x,))
    assert_near([program.module()(x)], [model(x)])
    onnx = torch.onnx.export(program, verbose=False)
    assert {node.domain for node in onnx.model_proto.graph.node} == {""}
    assert_near(onnx(x), [model(x)])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        (name, ())
        for name in [
            "SiLU",
            "SELU",
            "ReLU",
            "ReLU6",
            "Hardsigmoid",
            "Hardswish",
            "Sigmoid",
            "Tanh",
            "Mish",
        ]
    ]
    + [("GELU", ("tanh",)), ("ELU", (2, True)), ("LeakyReLU", (0.2,)), ("Softplus", (2,))],
)
def test_modules_take_pytorchs_arguments(name, arguments):
    x = 4 * torch.randn(100)
    ours, theirs = getattr(st, name)(*arguments), getattr(nn, name)(*arguments)
    torch.testing.assert_close(ours(x.clone()), theirs(x.clone()))
    assert repr(ours) == repr(theirs)


def test_blocks_load_the_checkpoints_of_their_parts():
    x = images()
    for ours, theirs in (
        (st.ConvBlock(8, 8), Conv(8)),
        (st.SwiGLUFeedForward(16, 40, bias=True), Mlp(16)),
    ):
        ours.load_state_dict(theirs.state_dict())
        assert_near(step(ours, x), step(theirs, x))
    ours, theirs = st.BatchNormAct(8), nn.BatchNorm2d(8)
    assert_near(step(ours, x), step(theirs, x, lambda x: nn.functional.silu(theirs(x))))
    theirs.load_state_dict(ours.state_dict())


def test_a_conv_block_folds_for_inference():
    block, x = st.ConvBlock(8, 5, 3, stride=2), images()
    block(3 * x + 1)
    expected = block.eval()(x)
    assert_near([block.fuse().fuse()(x)], [expected])
    assert list(block.state_dict()) == ["conv.weight", "conv.bias"]


def test_the_feed_forward_block_keeps_half_of_the_wide_tensors():
    x = images().requires_grad_()
    ours, theirs = (
        saved_bytes(m, x, parameters=m.parameters())[1] - x.nbytes for m in twins(Mlp(16))
    )
    assert 2 * ours == theirs


def test_a_square_root_of_relu_has_finite_gradients(device):
    plain = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).to(device).double()
    patched = st.patch(copy.deepcopy(plain).float())
    x = torch.randn(8, 3, 32, 32, device=device)
    y = patched(x)
    assert y.grad_fn.name().startswith("_")
    y.sqrt().sum().backward()
    plain(x.double()).sqrt().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in patched.parameters())
    # The root's slope is steep near 0, where float32 has few digits left.
    torch.testing.assert_close(
        patched[1].weight.grad.double(), plain[1].weight.grad, rtol=1e-3, atol=0
    )


def test_pytorchs_gelu_refuses_other_forms_at_every_size():
    model = st.patch(nn.Sequential(nn.LayerNorm(64), nn.GELU("fast")))
    for rows in (2, 128):
        with pytest.raises(RuntimeError, match="approximate"):
            model(torch.randn(rows, 64))
    model = st.patch(nn.Sequential(nn.LayerNorm(64), st.GELU("fast")))
    assert model(torch.randn(128, 64)).grad_fn.name() == "_NormalizeBackward"

"""A patched `forward` does all that its Python code did, on every call."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import siluet.torch as st
from blocks import Conv, Mlp, images
from checks import assert_near, kernels_in, step, twins

SCALE = 1.0
calls = 0


class Block(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.norm, self.child = function, nn.GroupNorm(2, 8), nn.Identity()
        self.count, self.scale, self.seen, self.sizes, self.kept = 0, 1.0, [], [1, 2], None

    def forward(self, x):
        return self.function(self, F.silu(self.norm(x)))

    @property
    def next_count(self):
        self.count += 1
        return self.count


def counts_in_an_attribute(m, x):
    m.count += 1
    return x * m.count


def counts_in_a_global(_, x):
    global calls
    calls += 1
    return x * calls


def counts_in_a_list(m, x):
    m.seen.append(1)
    return x * len(m.seen)


def counts_in_a_default(_, x, seen=[]):  # noqa: B006
    seen.append(1)
    return x * (len(seen) % 3)


def catches_an_error(_, x):
    try:
        return x.view(7, -1)
    except RuntimeError:
        return x


def reads_what_a_hook_kept(m, x):
    m.child(2 * x)
    return x if m.kept is None else m.kept


def looks_at_a_childs_result(m, x):
    result = m.child(x)
    return x if result is None else result + 1


def extends_a_list(_, x):
    parts = alias = [x]
    parts += x.split(4, 1)
    return x * len(alias)


BEHAVIOURS = [
    extends_a_list,
    lambda _, x: 2 * x if torch.is_grad_enabled() is True else x,
    lambda _, x: x if hasattr(x.split(4), "shape") else 2 * x,
    counts_in_an_attribute,
    counts_in_a_global,
    counts_in_a_list,
    counts_in_a_default,
    catches_an_error,
    lambda m, x: x * m.next_count,
    lambda _, x: x * random.random(),
    lambda _, x: x * torch.rand(()),
    lambda _, x: x if x.sum() > 0 else -x,
    lambda _, x: x * len(x),
    lambda _, x: 2 * x if x.contiguous() is x else x,
    lambda _, x: 2 * x if torch.is_grad_enabled() else x,
    lambda _, x: 2 * x if f"{x.dtype}" == "torch.float32" else x,
    lambda m, x: 2 * x if m.__class__.__name__ == "Block" else x,
    lambda m, x: 2 * x if m.norm == m.norm else x,
    lambda _, x: sum(x.chunk(4, 1)),
    lambda _, x: x if x.grad_fn is None else 2 * x,
]


def run_three_times(model):
    global calls
    calls = 0
    random.seed(0)
    torch.manual_seed(0)
    return [model(images()) for _ in range(3)]


@pytest.mark.parametrize("behaviour", BEHAVIOURS)
def test_python_that_a_graph_cannot_hold_still_runs(behaviour):
    assert_near(*map(run_three_times, twins(Block(behaviour))))


def test_a_hook_may_hand_its_parent_a_value():
    models = twins(Block(reads_what_a_hook_kept))
    for model in models:
        model.child.register_forward_hook(lambda _, __, out, m=model: setattr(m, "kept", out))
    assert_near(*map(run_three_times, models))


def test_a_child_that_cannot_be_traced_may_return_none():
    plain = Block(looks_at_a_childs_result)
    plain.child.forward = lambda x: None if x.dim() == 4 else x
    assert_near(*map(run_three_times, twins(plain)))


def scaled(m, x):
    return x * m.scale * SCALE * sum(m.sizes)


CHANGES = {
    "a number": lambda m, _: setattr(m, "scale", 3.0),
    "a number for a parameter": lambda m, _: setattr(m, "scale", nn.Parameter(torch.tensor(1.0))),
    "a list": lambda m, _: m.sizes.append(4),
    "a child's setting": lambda m, _: setattr(m.norm, "eps", 1.0),
    "a parameter": lambda m, _: setattr(m.norm, "bias", nn.Parameter(torch.ones(8))),
    "a function": lambda m, _: setattr(m, "function", lambda _, x: -x),
    "a global": lambda _, patches: patches.setitem(globals(), "SCALE", 2.0),
    "one of PyTorch's functions": lambda _, patches: patches.setattr(F, "silu", torch.sin),
    "the same, in Python": lambda _, patches: patches.setattr(F, "silu", lambda x: x + 1),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_after_the_first_call_is_followed(change, monkeypatch):
    (patched, plain), x = twins(Block(scaled)), images()
    assert kernels_in(patched(x)) == ["_NormalizeBackward"]
    change(patched, monkeypatch)
    change(plain, monkeypatch)
    assert_near(step(patched, x), step(plain, x))


def test_a_projection_replaced_on_its_class_is_followed(monkeypatch):
    (patched, plain), x = twins(Mlp(16)), images()
    patched(x)
    monkeypatch.setattr(nn.Linear, "forward", lambda m, x: F.linear(x, m.weight, m.bias) + 0.25)
    assert_near(step(patched, x), step(plain, x))
    assert kernels_in(patched(x)) == ["_GatedBackward"]


def test_a_mode_that_replaces_functions_is_obeyed():
    class Replacing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _types, args=(), kwargs=None):
            return args[0].sin() if function is F.silu else function(*args, **(kwargs or {}))

    (patched, plain), x = twins(Conv(8)), images()
    with Replacing():
        assert_near([patched(x)], [plain(x)])
    with torch.device("cpu"):
        assert kernels_in(patched(x))


def test_parts_with_hooks_do_not_keep_their_neighbours_apart():
    for model, part in ((Conv(8), "conv"), (Mlp(16), "gate_proj"), (Mlp(16), "up_proj")):
        expected = kernels_in(st.patch(model)(images()))
        model.get_submodule(part).register_forward_hook(lambda *_: None)
        assert kernels_in(model(images())) == expected


def test_fusion_returns_when_a_hook_is_removed():
    model = st.patch(Conv(8))
    with model.bn.register_forward_hook(lambda *_: None):
        assert len(kernels_in(model(images()))) == 2
    assert len(kernels_in(model(images()))) == 1


def test_a_hook_may_be_removed_before_a_checkpoint_is_recomputed():
    (patched, plain), x = twins(nn.Sequential(Conv(8), Conv(8))), images()
    patched(x), plain(x)

    def call(model):
        with model[0].bn.register_forward_hook(lambda *_: None):
            return torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)

    assert_near(*(step(m, x, lambda _, m=m: call(m))[:2] for m in (patched, plain)))


def test_any_large_argument_is_worth_fusing():
    class Timed(Conv):
        def forward(self, time, x):
            return self.act(self.bn(x + time))

    assert kernels_in(st.patch(Timed(8))(torch.ones(()), images())) == ["_NormalizeBackward"]


def test_a_setting_that_keeps_changing_is_no_longer_traced():
    (patched, plain), x = twins(Block(scaled)), images()
    for i in range(40):
        patched.scale = plain.scale = i + 1.0
        assert_near([patched(x)], [plain(x)])
    assert "keep changing" in str(st.report(patched, x))


def test_keywords_numbers_and_several_results():
    class Several(Conv):
        def forward(self, x, times=1, *, plus=None):
            batch, channels, _, _ = x.shape
            out = self.act(self.bn(x)) * times
            return {"out": out if plus is None else out + plus, "rest": [batch * channels, None]}

    (patched, plain), x = twins(Several(8)), images()
    for args, kwargs in (((x,), {}), ((x, 2), {}), ((), {"x": x, "plus": 2 * x, "times": 3})):
        ours, theirs = patched(*args, **kwargs), plain(*args, **kwargs)
        assert kernels_in(ours["out"]) == ["_NormalizeBackward"]
        assert_near([ours.pop("out")], [theirs.pop("out")])
        assert (type(ours["rest"]), ours) == (list, theirs)
    with pytest.raises(ValueError, match="too many values"):
        patched(x[None])


def test_a_norm_still_refuses_the_wrong_number_of_axes():
    with pytest.raises(ValueError, match="expected 4D input"):
        st.patch(nn.Sequential(nn.BatchNorm2d(8), nn.SiLU()))(torch.randn(4, 8, 256))


def test_a_part_that_changes_a_later_part_is_an_error_and_no_wrong_result():
    model = st.patch(Conv(8))
    model.conv.register_forward_hook(lambda *_: setattr(model.bn, "eps", model.bn.eps + 1))
    with pytest.raises(RuntimeError, match="changed a later part"):
        model(images())
    assert st.unpatch(copy.deepcopy(model))(images()).isfinite().all()


class TakesShortcuts(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act = nn.GroupNorm(2, 8), nn.SiLU()

    def forward(self, x):
        if torch.is_inference_mode_enabled() and not self.act._forward_hooks:
            return 2 * self.act.forward(self.norm.forward(x))
        return self.act(self.norm(x))


def test_a_branch_on_the_mode_or_on_hooks_is_fused_and_followed():
    (ours, theirs), x = twins(TakesShortcuts()), torch.randn(4, 8, 16, 16)
    for has_hook in (False, True):
        for model in (ours, theirs) if has_hook else ():
            model.act.register_forward_hook(lambda _module, _inputs, out: out + 1)
        for mode in (torch.no_grad, torch.inference_mode, torch.no_grad):
            with mode():
                assert_near([ours(x)], [theirs(x)])
                assert has_hook or set(st.report(ours, x).elements["fused"]) == {"GroupNorm + silu"}

import copy

import torch

import siluet.torch as st

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def leaves(*tensors, **conversion):
    return [t.detach().to(**conversion).requires_grad_() for t in tensors]


def value_and_gradients(function, inputs, grad):
    out = function(*inputs)
    return [out, *torch.autograd.grad(out, inputs, grad.to(out))]


def assert_rounded(actual, exact, units=16):
    """Within one rounding of `exact`, and `units` of float32 error at its typical size."""
    exact = exact.detach().cpu().double()
    typical = float(exact.square().mean().sqrt()) if exact.numel() else 0
    info, float32 = torch.finfo(actual.dtype), units * 2.0**-23
    rtol, atol = info.eps / 2 + float32, float32 * typical + info.tiny * info.eps
    torch.testing.assert_close(actual.detach().cpu().double(), exact, rtol=rtol, atol=atol)


def assert_matches_float64(ours, theirs, inputs, grad, units=16):
    results = value_and_gradients(ours, leaves(*inputs), grad)
    assert results[0].grad_fn.name().startswith("_")  # a kernel ran, not the expression
    exact = value_and_gradients(theirs, leaves(*inputs, device="cpu", dtype=torch.float64), grad)
    for actual, expected in zip(results, exact, strict=True):
        assert_rounded(actual, expected, units)
    return results


def saved_bytes(function, *inputs, parameters=()):
    """What a forward pass keeps for backward, beyond the parameters."""
    storages = {}

    def pack(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        result = function(*inputs)
    own = {parameter.untyped_storage().data_ptr() for parameter in parameters}
    return result, sum(size for address, size in storages.items() if address not in own)


def twins(model):
    return st.patch(copy.deepcopy(model)), model


def assert_near(actual, expected, relative=1e-4):
    for a, b in zip(actual, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert (a.double() - b.double()).norm() <= relative * b.double().norm()


def joined(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def step(model, x, call=None):
    out = (call or model)(x)
    gradients = torch.autograd.grad(out.square().sum(), list(model.parameters()))
    return [out, joined(gradients), joined([torch.ones(1, device=x.device), *model.buffers()])]


def kernels_in(out):
    found, waiting = set(), [out.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found.add(node)
            waiting += [parent for parent, _ in node.next_functions]
    return sorted(node.name() for node in found if node.name().startswith("_"))


def compiled(model, **options):
    return torch.compile(model, backend="siluet", fullgraph=True, options=options)


DOORS = {"patch": st.patch, "back end": compiled}

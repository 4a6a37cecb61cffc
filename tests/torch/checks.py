import torch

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

"""Each side's quickest way to apply an activation into an existing float32 array."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper

import siluet
from siluet._catalog import GELU_FORMS
from timing import Call

aten = torch.ops.aten
_SELU = (1.6732632423543772, 1.0507009873554805)

_onednn = ctypes.CDLL(str(Path(__file__).parents[1] / "build/benchmarks/libonednn_peer.so"))
_onednn.prepare.restype = ctypes.c_void_p
_onednn.prepare.argtypes = [ctypes.c_char_p, *[ctypes.c_float] * 2, ctypes.c_int64]
_onednn.prepare.argtypes += [ctypes.c_void_p] * 3


@dataclass(frozen=True)
class Names:
    """What the peers call an activation; None where they have no single kernel for it."""

    aten: str | None
    onednn: tuple[str, float, float] | None
    onnx: str | None
    aten_forward: tuple[Any, ...] = ()
    aten_backward: Callable[..., Any] | None = None
    attributes: tuple[tuple[str, Any], ...] = ()


def _backward(name: str, *arguments: Any, **keywords: Any) -> Callable[..., Any]:
    operator = getattr(aten, name).grad_input
    return lambda g, x, out: operator(g, x, *arguments, **keywords, grad_input=out)


def _elu_backward(alpha: float, scale: float) -> Callable[..., Any]:
    return lambda g, x, out: aten.elu_backward.grad_input(
        g, alpha, scale, 1, False, x, grad_input=out
    )


# fmt: off
NAMES = {
    "silu": Names("silu", ("swish", 1, 0), "QuickGelu", (), _backward("silu_backward"),
                  (("alpha", 1.0),)),
    "gelu": Names("gelu", ("gelu_erf", 0, 0), "Gelu", (), _backward("gelu_backward")),
    "gelu_tanh": Names("gelu", ("gelu_tanh", 0, 0), "Gelu", (),
                       _backward("gelu_backward", approximate="tanh"), (("approximate", "tanh"),)),
    "gelu_sigmoid": Names(None, ("swish", 1.702, 0), "QuickGelu"),
    "selu": Names("elu", None, "Selu", _SELU, _elu_backward(*_SELU)),
    "elu": Names("elu", ("elu", 1, 0), "Elu", (), _elu_backward(1, 1)),
    "relu": Names("clamp_min", ("relu", 0, 0), "Relu", (0,), _backward("threshold_backward", 0)),
    "leaky_relu": Names("leaky_relu", ("relu", 0.01, 0), "LeakyRelu", (),
                        _backward("leaky_relu_backward", 0.01, False)),
    "relu6": Names("hardtanh", ("clip", 0, 6), None, (0, 6), _backward("hardtanh_backward", 0, 6)),
    "hardsigmoid": Names("hardsigmoid", ("hardsigmoid", 1 / 6, 0.5), "HardSigmoid", (),
                         _backward("hardsigmoid_backward"), (("alpha", 1 / 6),)),
    "hardswish": Names("hardswish", ("hardswish", 1 / 6, 0.5), "HardSwish", (),
                       lambda g, x, _: aten.hardswish_backward.default(g, x)),
    # PyTorch's backward for these two reads the output, and so needs no exponential.
    "sigmoid": Names("sigmoid", ("logistic", 0, 0), "Sigmoid"),
    "tanh": Names("tanh", ("tanh", 0, 0), "Tanh"),
    "softplus": Names("softplus", ("soft_relu", 1, 0), "Softplus", (),
                      _backward("softplus_backward", 1, 20)),
    "mish": Names("mish", ("mish", 0, 0), "Mish", (),
                  lambda g, x, _: aten.mish_backward.default(g, x)),
}
# fmt: on


def siluet_call(name: str, grad: Any, x: Any, out: Any) -> Call:
    forms = {kernel: {"approximate": form} for form, kernel in GELU_FORMS.items()}
    function = "gelu" if name in forms else name
    if grad is None:
        return partial(getattr(siluet, function), x, out, **forms.get(name, {}))
    return partial(getattr(siluet, f"{function}_backward"), grad, x, out, **forms.get(name, {}))


def pytorch_call(name: str, grad: Any, x: Any, out: Any) -> Call | None:
    names, x, out = NAMES[name], torch.from_numpy(x), torch.from_numpy(out)
    if grad is not None:
        backward = names.aten_backward
        return partial(backward, torch.from_numpy(grad), x, out) if backward else None
    if names.aten is None:
        return None
    keywords = {key: value for key, value in names.attributes if key == "approximate"}
    return partial(getattr(aten, names.aten).out, x, *names.aten_forward, **keywords, out=out)


def onednn_call(name: str, grad: Any, x: Any, out: Any) -> Call | None:
    if (algorithm := NAMES[name].onednn) is None:
        return None
    pointers = [None if array is None else array.ctypes.data for array in (grad, x, out)]
    prepared = _onednn.prepare(algorithm[0].encode(), *algorithm[1:], x.size, *pointers)
    return partial(_onednn.execute, ctypes.c_void_p(prepared))


def onnxruntime_call(name: str, grad: Any, x: Any, out: Any) -> Call | None:
    names = NAMES[name]
    if grad is not None or names.onnx is None:
        return None
    domain = "com.microsoft" if names.onnx == "QuickGelu" else ""  # what it fuses SiLU into
    node = helper.make_node(names.onnx, ["x"], ["y"], domain=domain, **dict(names.attributes))
    ends = [[helper.make_tensor_value_info(end, TensorProto.FLOAT, x.shape)] for end in "xy"]
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph([node], name, *ends), opset_imports=opsets, ir_version=9
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = siluet.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, out.shape, out.ctypes.data)
    return partial(session.run_with_iobinding, binding)


PEERS = {"PyTorch": pytorch_call, "oneDNN": onednn_call, "ONNX Runtime": onnxruntime_call}

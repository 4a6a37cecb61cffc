"""Each side's quickest way to apply an activation, into an existing tensor where it can."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnxruntime
import torch
from onnx import helper
from scipy import special

import native
import siluet
import xnnpack
from siluet._catalog import ACTIVATIONS, GELU_FORMS
from siluet.torch._runtime import DTYPES
from timing import Call

aten = torch.ops.aten
_SELU = (1.6732632423543772, 1.0507009873554805)


class Operands(NamedTuple):
    grad: Any  # None for forward
    x: Any
    out: Any

    @classmethod
    def normal(cls, count: int, dtype: Any = torch.float32, backward: bool = False) -> "Operands":
        """From N(0, 2²), on cache lines, and not a whole number of pages apart."""
        stride = count + -count % 64 + 320
        memory = torch.empty(3, stride, dtype=dtype)
        memory[:2].normal_(0, 2, generator=torch.Generator().manual_seed(0))
        grad, x, out = memory[:, :count]
        return cls(grad if backward else None, x, out.zero_())

    def map(self, change: Callable[[Any], Any]) -> "Operands":
        return Operands(*(None if array is None else change(array) for array in self))

    def first(self, count: int) -> "Operands":
        return self.map(lambda array: array[:count])


def as_array(tensor: torch.Tensor) -> Any:
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def use_threads(count: int) -> None:
    for set_threads in (siluet.set_num_threads, torch.set_num_threads, native.set_threads):
        set_threads(count)


@dataclass(frozen=True)
class Aten:
    name: str
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)

    def __call__(self, *tensors: Any, **out: Any) -> Any:
        *grad, x = tensors
        operator = getattr(aten, self.name)
        overload = getattr(operator, next(iter(out), "default"))
        order = (*grad, *self.arguments, x) if self.name == "elu_backward" else None
        return overload(*(order or (*tensors, *self.arguments)), **self.keywords, **out)


class Names(NamedTuple):
    """What the peers call an activation; None where they have no single kernel for it."""

    forward: Aten | None
    backward: Aten | None
    onednn: tuple[str, float, float] | None
    onnx: tuple[str, dict[str, Any]] | None
    numpy: Callable[[Any, Any], Any] | None = None


_TANH = {"approximate": "tanh"}

# fmt: off
_KNOWN = {
    "silu": Names(Aten("silu"), Aten("silu_backward"), ("swish", 1, 0),
                  ("QuickGelu", {"alpha": 1.0}), lambda x, out: np.divide(x, 1 + np.exp(-x), out)),
    "swish": Names(None, None, ("swish", 1, 0), None),
    "gelu": Names(Aten("gelu"), Aten("gelu_backward"), ("gelu_erf", 0, 0), ("Gelu", {}),
                  lambda x, out: np.multiply(x, special.ndtr(x), out)),
    "gelu_tanh": Names(Aten("gelu", (), _TANH), Aten("gelu_backward", (), _TANH),
                       ("gelu_tanh", 0, 0), ("Gelu", _TANH)),
    "gelu_sigmoid": Names(None, None, ("swish", 1.702, 0), ("QuickGelu", {}),
                          lambda x, out: np.divide(x, 1 + np.exp(-1.702 * x), out)),
    "selu": Names(Aten("elu", _SELU), Aten("elu_backward", (*_SELU, 1, False)), None, ("Selu", {})),
    "elu": Names(Aten("elu"), Aten("elu_backward", (1, 1, 1, False)), ("elu", 1, 0), ("Elu", {})),
    # PyTorch's backward for these two reads the output, and so needs no exponential.
    "sigmoid": Names(Aten("sigmoid"), None, ("logistic", 0, 0), ("Sigmoid", {}), special.expit),
    "tanh": Names(Aten("tanh"), None, ("tanh", 0, 0), ("Tanh", {}), np.tanh),
    "softplus": Names(Aten("softplus"), Aten("softplus_backward", (1, 20)), ("soft_relu", 1, 0),
                      ("Softplus", {}), lambda x, out: np.log1p(np.exp(x), out)),
    "mish": Names(Aten("mish"), Aten("mish_backward"), ("mish", 0, 0), ("Mish", {})),
    "relu": Names(Aten("clamp_min", (0,)), Aten("threshold_backward", (0,)), ("relu", 0, 0),
                  ("Relu", {}), lambda x, out: np.maximum(x, 0, out=out)),
    "leaky_relu": Names(Aten("leaky_relu"), Aten("leaky_relu_backward", (0.01, False)),
                        ("relu", 0.01, 0), ("LeakyRelu", {})),
    "relu6": Names(Aten("hardtanh", (0, 6)), Aten("hardtanh_backward", (0, 6)), ("clip", 0, 6),
                   None),
    "hardsigmoid": Names(Aten("hardsigmoid"), Aten("hardsigmoid_backward"),
                         ("hardsigmoid", 1 / 6, 0.5), ("HardSigmoid", {"alpha": 1 / 6})),
    "hardswish": Names(Aten("hardswish"), Aten("hardswish_backward"), ("hardswish", 1 / 6, 0.5),
                       ("HardSwish", {})),
}
# fmt: on
_XNNPACK = {
    "gelu": xnnpack.Operator("GELU", "GeluOptions"),
    "gelu_tanh": xnnpack.Operator("GELU", "GeluOptions", (("approximate", True),)),
    "elu": xnnpack.Operator("ELU"),
    "sigmoid": xnnpack.Operator("LOGISTIC"),
    "tanh": xnnpack.Operator("TANH"),
    "relu": xnnpack.Operator("RELU"),
    "leaky_relu": xnnpack.Operator("LEAKY_RELU", "LeakyReluOptions", (("alpha", 0.01),)),
    "relu6": xnnpack.Operator("RELU6"),
    "hardswish": xnnpack.Operator("HARD_SWISH"),
}
# The peers' GELU is itself an approximation, about as close as the fast form.
_KNOWN["gelu_fast"], _XNNPACK["gelu_fast"] = _KNOWN["gelu"], _XNNPACK["gelu"]
NAMES = {name: _KNOWN.get(name, Names(None, None, None, None)) for name in ACTIVATIONS}
LINEAR = ("relu", "leaky_relu", "relu6", "hardsigmoid", "hardswish", "identity")
EXPONENTIAL = [name for name in NAMES if name not in (*LINEAR, "gelu_fast")]


def siluet_c(name: str, operands: Operands) -> Call:
    x = operands.x
    return native.Job("siluet_elementwise", name, DTYPES[x.dtype], x.numel(), *operands)


def siluet_numpy(name: str, operands: Operands) -> Call:
    forms = {kernel: {"approximate": form} for form, kernel in GELU_FORMS.items()}
    function = ("gelu" if name in forms else name) + "_backward" * (operands.grad is not None)
    arrays = [as_array(tensor) for tensor in operands if tensor is not None]
    return partial(getattr(siluet, function), *arrays, **forms.get(name, {}))


def copy(operands: Operands) -> Call:
    return native.Job("copy", operands.x, operands.out, operands.x.nbytes)


def _operator(name: str, operands: Operands) -> tuple[Aten | None, list[Any]]:
    grad, x, _ = operands
    return (NAMES[name].forward, [x]) if grad is None else (NAMES[name].backward, [grad, x])


def pytorch(name: str, operands: Operands) -> Call | None:
    operator, inputs = _operator(name, operands)
    if operator is None:
        return None
    overloads = {"out", "grad_input"} & set(getattr(aten, operator.name).overloads())
    if operator.name == "hardswish_backward":  # its `out` is a copy of a fresh result
        overloads.clear()
    return partial(operator, *inputs, **dict.fromkeys(overloads, operands.out))


_compiled: dict[str, Callable[..., Any]] = {}


def compiled(name: str, operands: Operands) -> Call | None:
    operator, inputs = _operator(name, operands)
    if operator is None:
        return None
    if (key := repr((operator, operands.x.dtype))) not in _compiled:
        torch.compiler.reset()
        _compiled.clear()
        _compiled[key] = torch.compile(lambda *tensors: operator(*tensors), dynamic=True)
    return partial(_compiled[key], *(tensor.clone() for tensor in inputs))


def onednn(name: str, operands: Operands) -> Call | None:
    if (algorithm := NAMES[name].onednn) is None:
        return None
    kind, alpha, beta = algorithm
    shape = DTYPES[operands.x.dtype], operands.x.numel()
    return native.Job("onednn_elementwise", kind, float(alpha), float(beta), *shape, *operands)


def onnx_runtime(name: str, operands: Operands) -> Call | None:
    grad, x, out = operands
    if grad is not None or x.dtype is not torch.float32 or (entry := NAMES[name].onnx) is None:
        return None
    domain = "com.microsoft" if entry[0] == "QuickGelu" else ""  # what it fuses SiLU into
    node = helper.make_node(entry[0], ["x"], ["y"], domain=domain, **entry[1])
    element = helper.np_dtype_to_tensor_dtype(np.dtype(np.float32))
    ends = [[helper.make_tensor_value_info(end, element, x.shape)] for end in "xy"]
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], name, *ends)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = siluet.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cpu", 0, np.float32, out.shape, out.data_ptr())
    return partial(session.run_with_iobinding, binding)


def numpy(name: str, operands: Operands) -> Call | None:
    grad, x, out = operands
    if grad is not None or x.itemsize < 4 or (function := NAMES[name].numpy) is None:
        return None
    return partial(function, as_array(x), as_array(out))


def xnnpack_in_litert(name: str, operands: Operands) -> Call | None:
    if operands.grad is not None or name not in _XNNPACK:
        return None
    return xnnpack.kernel(_XNNPACK[name], operands.x, siluet.get_num_threads())


def ggml(name: str, operands: Operands) -> Call | None:
    grad, x, out = operands
    if name != "silu" or grad is not None or x.dtype is not torch.float32:
        return None
    return native.ggml_job("silu", x, out)


def result_of(call: Call, operands: Operands) -> Any:
    operands.out.fill_(np.nan)
    result = call()
    if isinstance(call, xnnpack.Kernel):
        return call.result()
    return (result if isinstance(result, torch.Tensor) else operands.out).clone()


PEERS = {
    "PyTorch": pytorch,
    "compiled": compiled,
    "oneDNN": onednn,
    "ONNX Runtime": onnx_runtime,
    "NumPy": numpy,
    "XNNPACK": xnnpack_in_litert,
    "ggml": ggml,
}

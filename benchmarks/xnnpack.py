"""XNNPACK's kernels, reached through LiteRT models of one operator."""

from typing import Any, NamedTuple

import flatbuffers
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

_TYPES = {torch.float32: schema.TensorType.FLOAT32, torch.float16: schema.TensorType.FLOAT16}


class Operator(NamedTuple):
    name: str
    options: str | None = None  # the schema's table of them
    values: tuple[tuple[str, float], ...] = ()


def _filled(table: Any, **fields: Any) -> Any:
    vars(table).update(fields)
    return table


def _model(operator: Operator, x: torch.Tensor) -> bytes:
    node = _filled(schema.OperatorT(), inputs=[0], outputs=[1])
    if operator.options is not None:
        options = getattr(schema, f"{operator.options}T")()
        node.builtinOptionsType = getattr(schema.BuiltinOptions, operator.options)
        node.builtinOptions = _filled(options, **dict(operator.values))
    tensors = [_filled(schema.TensorT(), shape=list(x.shape), type=_TYPES[x.dtype])] * 2
    graph = _filled(schema.SubGraphT(), tensors=tensors, inputs=[0], outputs=[1], operators=[node])
    number = getattr(schema.BuiltinOperator, operator.name)
    code = _filled(
        schema.OperatorCodeT(), builtinCode=number, deprecatedBuiltinCode=min(number, 127)
    )
    model = _filled(
        schema.ModelT(),
        version=3,
        operatorCodes=[code],
        subgraphs=[graph],
        buffers=[schema.BufferT()],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class Kernel:
    """An operator on a copy of x. LiteRT owns the output too, so `result` fetches it."""

    def __init__(self, interpreter: Any, x: torch.Tensor) -> None:
        self._interpreter = interpreter
        interpreter.set_tensor(0, x.numpy())

    def __call__(self) -> None:
        self._interpreter.invoke()

    def result(self) -> Any:
        return torch.from_numpy(self._interpreter.get_tensor(1))


def kernel(operator: Operator, x: torch.Tensor, threads: int) -> Kernel | None:
    """None where LiteRT refuses the type, or would run its own code and not XNNPACK's."""
    if x.dtype not in _TYPES:
        return None
    interpreter = Interpreter(model_content=_model(operator, x), num_threads=threads)
    try:
        interpreter.allocate_tensors()
    except RuntimeError:
        return None
    delegated = any(node["op_name"] == "DELEGATE" for node in interpreter._get_ops_details())
    return Kernel(interpreter, x) if delegated else None

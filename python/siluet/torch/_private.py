"""Every private name of PyTorch that siluet uses, each looked up once.

A release of PyTorch may drop any of them. `MISSING` then names it, and PyTorch's own operators run.
"""

import ctypes
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

MISSING: list[str] = []


def _find(name: str, otherwise: Any = None) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        MISSING.append(name)
        return otherwise


def _attribute(example: object, name: str) -> str:
    if not hasattr(example, name):
        MISSING.append(f"{type(example).__name__}.{name}")
    return name


def _function_in_library(name: str) -> int:
    try:
        library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        MISSING.append(name)
        return 0


# ---- Tensors

has_storage = _find("torch._C:_has_storage")
is_zero_tensor = _find("torch:Tensor._is_zerotensor")
any_requires_grad = _find("torch._C:_any_requires_grad")
suggest_memory_format = _find("torch._prims_common:suggest_memory_format")
base_of = _find("torch:Tensor._base.__get__")
version_of = _find("torch:Tensor._version.__get__")
_TensorGuards = _find("torch._C:_dynamo.guards.TensorGuards")


def test_for_likeness(*tensors: Tensor) -> Callable[..., bool]:
    """Tells whether other tensors differ from these in nothing but their addresses and values."""
    return _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


# What a compiler passes in the place of ordinary tensors.
TRACED_TYPES = (
    _find("torch._subclasses.fake_tensor:FakeTensor"),
    _find("torch._subclasses.functional_tensor:FunctionalTensor"),
)

# ---- Where kernels run

PARALLEL_FOR_ADDRESS = _function_in_library("torch_parallel_for")
raw_cuda_stream: Any = torch.version.cuda and _find("torch._C:_cuda_getCurrentRawStream")

# ---- Whatever records, watches or transforms operators

DispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode", object)
count_dispatch_modes = _find("torch._C:_len_torch_dispatch_stack")
_dispatch_modes = _find("torch.utils._python_dispatch:_get_current_dispatch_mode_stack")
_count_function_modes = _find("torch._C:_len_torch_function_stack")
_function_modes = _find("torch.overrides:_get_current_function_mode_stack")
_DefaultDeviceMode = _find("torch.utils._device:DeviceContext")
_is_dispatch_key_on = _find("torch._C:_dispatch_tls_is_dispatch_key_included")
_PRE_DISPATCH = _find("torch._C:DispatchKey.PreDispatch")
_is_jit_tracing = _find("torch._C:_is_tracing")
_are_transforms_active = _find("torch._C:_are_functorch_transforms_active")
_dynamo_callback = _find("torch._C:_dynamo.eval_frame.get_eval_frame_callback")
_find("torch.autograd.forward_ad:_current_level")


_SCHEMA = _attribute(torch.ops.aten.silu.default, "_schema")


def dispatch_modes() -> list[Any]:
    return _dispatch_modes() if count_dispatch_modes() else []


def schema_of(operator: Any) -> Any:
    return getattr(operator, _SCHEMA)


def is_transforming() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return _are_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def is_capturing() -> bool:
    """Whether operators are being recorded into a graph. Modes that only watch do not count."""
    return bool(
        _is_jit_tracing()
        or (count_dispatch_modes() and any(mode.is_infra_mode() for mode in _dispatch_modes()))
        or (_count_function_modes() and _is_dispatch_key_on(_PRE_DISPATCH))
    )


def is_python_intercepted() -> bool:
    """Whether Dynamo, or a mode that may replace functions, expects to see a model's own code."""
    return _dynamo_callback() is not None or bool(
        _count_function_modes()
        and any(type(mode) is not _DefaultDeviceMode for mode in _function_modes())
    )


# ---- Autograd

_top_saved_tensor_hooks = _find("torch._C:_autograd._top_saved_tensors_default_hooks")
_running_backward_id = _find("torch._C:_current_graph_task_id")


def saved_tensor_hooks() -> tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]] | None:
    """The pack and unpack hooks that are in force."""
    return _top_saved_tensor_hooks(False)


def is_checkpointing() -> bool:
    """Whether a checkpoint that is not reentrant is running its function."""
    hooks = saved_tensor_hooks()
    return hooks is not None and getattr(hooks[0], "__module__", "") == "torch.utils.checkpoint"


def is_in_backward() -> bool:
    return _running_backward_id() != -1


# ---- Modules

_example = nn.Module()
PARAMETERS = _attribute(_example, "_parameters")
BUFFERS = _attribute(_example, "_buffers")
CHILDREN = _attribute(_example, "_modules")
REPLICATE = _attribute(_example, "_replicate_for_data_parallel")

# If any of these is set, calling a module does more than run its `forward`.
CALL_EXTRAS = [
    _attribute(_example, name)
    for name in (
        "_forward_hooks",
        "_forward_pre_hooks",
        "_backward_hooks",
        "_backward_pre_hooks",
        "_compiled_call_impl",
    )
]
has_global_hooks = _find("torch.nn.modules.module:_has_any_global_hook")

BatchNormBase = _find("torch.nn.modules.batchnorm:_BatchNorm", nn.BatchNorm2d)

# These branch on a tensor's shape, but only to raise an error.
SYNC_BATCH_NORM_CHECKS = [
    _find(f"torch.nn:SyncBatchNorm.{name}")
    for name in ("_check_input_dim", "_check_non_zero_input_channels")
]
BATCH_NORM_CHECKS = {n: _find(f"torch.nn:BatchNorm{n}d._check_input_dim") for n in (1, 2, 3)}
graph_assert = _find("torch:_assert")


# ---- Compilers. Importing them takes a second, so these names are looked up at their first use.


def run_while_tracing(function: Callable[[], None]) -> Callable[[], None]:
    """Has Dynamo call the function once, as it traces, and leave it out of the graph."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def precede_inductor(rewrite: Callable[[torch.fx.GraphModule], None]) -> None:
    """Applies `rewrite` to the graph that Dynamo is tracing, if it is bound for Inductor."""
    try:
        tracer = pkgutil.resolve_name("torch._dynamo.symbolic_convert:InstructionTranslator")
        output = tracer.current_tx().output
        compiler = output.compiler_fn
        # DistributedDataParallel wraps the compiler in a method of its own object.
        inner = getattr(getattr(compiler, "__self__", None), "backend_compile_fn", compiler)
        if inner._compiler_name != "inductor":
            return
    except (ImportError, AttributeError):
        return

    def compile_rewritten(module: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        rewrite(module)
        return compiler(module, *args, **kwargs)

    output.compiler_fn = compile_rewritten


def size_in_example(size: Any) -> int:
    """What a size that may change was as Dynamo traced, or 1 if it depends on the data."""
    return size if isinstance(size, int) else getattr(size.node, "hint", None) or 1


def is_compiled(module: nn.Module) -> bool:
    wrapper = getattr(module.forward, "_torchdynamo_orig_callable", None)
    return bool(wrapper or vars(module).get("_compiled_call_impl")) or hasattr(module, "_orig_mod")


def is_usage_logging(node: torch.fx.Node) -> bool:
    return getattr(node.target, "__name__", "") == "_log_api_usage_once"


def is_checkpoint(node: torch.fx.Node) -> bool:
    return getattr(node.target, "__name__", "").endswith("_activation_checkpoint")


def checkpoint_context(region: torch.fx.GraphModule) -> Callable[[], Any] | None:
    """The `context_fn` of a selective checkpoint."""
    return region.meta.get("_checkpoint_context_fn")


def inductor(module: torch.fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
    return pkgutil.resolve_name("torch._dynamo:lookup_backend")("inductor")(module, example_inputs)

"""siluet in PyTorch: `patch(model)`, and functions and modules with PyTorch's signatures."""

from importlib.util import find_spec as _find_spec

if _find_spec("torch") is None:
    raise ImportError("siluet.torch needs PyTorch 2.10 or later: pip install torch")

from siluet.torch._functions import *  # noqa: F403
from siluet.torch._gated import *  # noqa: F403
from siluet.torch._modules import *  # noqa: F403
from siluet.torch._norm import *  # noqa: F403
from siluet.torch._patch import *  # noqa: F403
from siluet.torch._random import *  # noqa: F403

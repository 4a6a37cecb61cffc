"""siluet in PyTorch: `patch(model)`, and functions and modules with PyTorch's signatures."""

from siluet._extras import require as _require

_require("torch", "siluet.torch")

from siluet.torch._functions import *  # noqa: F403
from siluet.torch._gated import *  # noqa: F403
from siluet.torch._modules import *  # noqa: F403
from siluet.torch._norm import *  # noqa: F403
from siluet.torch._patch import *  # noqa: F403
from siluet.torch._random import *  # noqa: F403

"""siluet in PyTorch: a back end for `torch.compile`, `patch(model)`, functions and modules."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from siluet._extras import require as _require

_require("torch", "siluet.torch")

from siluet.torch._backend import *  # noqa: F403
from siluet.torch._batch_norm import *  # noqa: F403
from siluet.torch._functions import *  # noqa: F403
from siluet.torch._gated import *  # noqa: F403
from siluet.torch._modules import *  # noqa: F403
from siluet.torch._norm import *  # noqa: F403
from siluet.torch._patch import *  # noqa: F403
from siluet.torch._random import *  # noqa: F403
from siluet.torch._report import *  # noqa: F403

if not _TYPE_CHECKING:  # which would otherwise accept any name
    from siluet.torch._functions import function_named as __getattr__  # noqa: F401

"""Fast neural-network activations with a proven error bound on every input."""

from siluet._core import get_num_threads as get_num_threads
from siluet._core import get_target as get_target
from siluet._core import set_num_threads as set_num_threads
from siluet._core import version as _version
from siluet._functions import *  # noqa: F403
from siluet._gated import *  # noqa: F403
from siluet._norm import *  # noqa: F403
from siluet._quantized import *  # noqa: F403
from siluet._random import *  # noqa: F403

__version__ = _version

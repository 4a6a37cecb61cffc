// The CUDA back end, compiled for the simulated device.

#include "cuda/simulated_device.h"

// NOLINTBEGIN(bugprone-suspicious-include)
#include "cuda/backend.cc"
#include "cuda/batch_norm_backward.cu"
#include "cuda/batch_norm_forward.cu"
#include "cuda/elementwise.cu"
#include "cuda/gated.cu"
// NOLINTEND(bugprone-suspicious-include)

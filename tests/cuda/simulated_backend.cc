// The CUDA back end, compiled for the simulated device.

#include "cuda/simulated_device.h"

// NOLINTBEGIN(bugprone-suspicious-include)
#include "cuda/backend.cc"
#include "cuda/channel_norm_backward.cu"
#include "cuda/channel_norm_forward.cu"
#include "cuda/conv_stage.cu"
#include "cuda/elementwise.cu"
#include "cuda/gated.cu"
#include "cuda/layer_norm_backward.cu"
#include "cuda/layer_norm_forward.cu"
// NOLINTEND(bugprone-suspicious-include)

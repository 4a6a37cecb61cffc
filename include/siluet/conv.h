// The C API of the convolution block: a depthwise or 1 × 1 convolution that applies BatchNorm, an
// activation, a gate and a residual as it loads or stores, and measures its result on the way out.
// Images are channels-last, in float32, bfloat16 or float16; all other arrays are float32. No
// output may overlap another array.
//
// CUDA has only SILUET_CONV_NONE, on one part and with no strides, no `after`, and a workspace. To
// measure the mean and the variance behind a stage there, `out` must be stored.
#ifndef SILUET_CONV_H_
#define SILUET_CONV_H_

#include <stdbool.h>

#include "siluet/siluet.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SILUET_CONV_MAX_SIZE 7
#define SILUET_CONV_MAX_PARTS 16

typedef SILUET_ENUM(siluet_conv_kind){
    SILUET_CONV_NONE,       // only the stages and the measurements
    SILUET_CONV_DEPTHWISE,  // the kernel is [channels][size][size]
    SILUET_CONV_POINTWISE,  // the kernel is [out_channels][channels]
} siluet_conv_kind;

// With n = (v - mean) / sqrt(variance + eps) * weight + bias, a stage turns each value v into
// f(n) * gate + residual or, with residual_first, into f(n + residual) * gate. Any array may be
// NULL, which leaves its step out.
typedef struct siluet_conv_stage {
  siluet_activation activation;
  double parameter;
  double eps;
  const float* mean;  // this and the next three are [channels]
  const float* variance;
  const float* weight;
  const float* bias;
  const float* gate;  // [batch][channels]: squeeze-and-excitation, or stochastic depth
  const void* residual;
  size_t residual_stride;  // elements from one pixel to the next; 0 for the number of channels
  bool residual_first;
} siluet_conv_stage;

// The input is one or more of these, concatenated along the channels.
typedef struct siluet_conv_part {
  const void* data;
  size_t channels;
  size_t stride;  // elements from one pixel to the next; 0 for the number of channels
} siluet_conv_part;

// out = after(convolve(before(x)) + bias). The padding is zeros, and follows `before`.
typedef struct siluet_conv {
  siluet_conv_kind kind;
  siluet_dtype dtype;
  size_t batch;
  size_t height;
  size_t width;
  size_t out_channels;  // read only if pointwise
  size_t size;          // from 2 to 7. This, the stride and the padding are read only if depthwise.
  size_t stride;        // 1 or 2
  size_t pad_top;
  size_t pad_bottom;
  size_t pad_left;
  size_t pad_right;
  const float* kernel;
  const float* bias;                // [output channels]; NULL for none
  const siluet_conv_stage* before;  // NULL for none
  const siluet_conv_stage* after;   // NULL for none, as it must be for backward
  void* workspace;                  // NULL to have it allocated
} siluet_conv;

// Any of these may be NULL, but mean and variance come together. The last three describe `out` as
// it is rounded.
typedef struct siluet_conv_results {
  void* out;
  float* mean;      // [output channels], for the next BatchNorm
  float* variance;  // likewise; divided by n, not n - 1
  float* pooled;    // [batch][output channels], each image's mean
} siluet_conv_results;

// The gradients of a call's results. NULL stands for zeros.
typedef struct siluet_conv_result_gradients {
  const void* out;
  size_t out_stride;  // elements from one pixel to the next; 0 for the number of channels
  const float* mean;
  const float* variance;
  const float* pooled;
} siluet_conv_result_gradients;

// Where backward writes the gradients of the arrays of those names. NULL for one that is not
// wanted. Each is a partial derivative: that of x holds `before`'s mean and variance fixed. The
// block that measured them takes their gradients, and so completes BatchNorm's backward pass.
typedef struct siluet_conv_gradients {
  void* const* x;  // a dense array for each part
  bool add_to_x;   // for an input that has a second use, whose gradient those arrays hold
  float* kernel;
  float* bias;
  float* before_mean;
  float* before_variance;
  float* before_weight;
  float* before_bias;
  float* before_gate;
  void* before_residual;  // dense
} siluet_conv_gradients;

// Enough for forward and for backward.
SILUET_API siluet_status siluet_conv_workspace_size(const siluet_conv* conv,
                                                    const siluet_conv_part* x, size_t parts,
                                                    const siluet_executor* executor, size_t* bytes);

SILUET_API siluet_status siluet_conv_forward(const siluet_conv* conv, const siluet_conv_part* x,
                                             size_t parts, const siluet_conv_results* results,
                                             const siluet_executor* executor);

// Of `results`, it reads out and mean, and only if the variance has a gradient. With
// SILUET_CONV_NONE and one part, the gradient of x may be the same array as that of out.
SILUET_API siluet_status siluet_conv_backward(const siluet_conv* conv, const siluet_conv_part* x,
                                              size_t parts, const siluet_conv_results* results,
                                              const siluet_conv_result_gradients* given,
                                              const siluet_conv_gradients* wanted,
                                              const siluet_executor* executor);

#ifdef __cplusplus
}
#endif

#endif  // SILUET_CONV_H_

// The C API of the fused blocks. Each computes in float32 (float64 for float64) and rounds to the
// stored type once. As in siluet.h, an output may be an input, but not overlap one otherwise.
#ifndef SILUET_FUSED_H_
#define SILUET_FUSED_H_

#include <stdbool.h>

#include "siluet/siluet.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Gated units: out = f(min(gate, limit)) * (clamp(up, -limit, limit) + up_offset)

typedef struct siluet_glu {
  siluet_activation activation;
  double parameter;
  siluet_dtype dtype;
  double limit;  // 0 for none
  double up_offset;
  size_t rows;
  size_t width;
} siluet_glu;

// Strides count elements. Packed halves have a row stride of 2 * width; interleaved pairs have a
// column stride of 2 as well. An input's strides may be 0.
typedef struct siluet_input_matrix {
  const void* data;
  size_t row_stride;
  size_t column_stride;
} siluet_input_matrix;

typedef struct siluet_output_matrix {
  void* data;
  size_t row_stride;
  size_t column_stride;
} siluet_output_matrix;

SILUET_API siluet_status siluet_glu_forward(const siluet_glu* glu, siluet_input_matrix gate,
                                            siluet_input_matrix up, siluet_output_matrix out,
                                            const siluet_executor* executor);

SILUET_API siluet_status siluet_glu_backward(const siluet_glu* glu, siluet_input_matrix grad,
                                             siluet_input_matrix gate, siluet_input_matrix up,
                                             siluet_output_matrix grad_gate,
                                             siluet_output_matrix grad_up,
                                             const siluet_executor* executor);

// ---- Normalization: out = f((x - mean) / sqrt(variance + eps) * weight + bias)

// The data is dense: (batch, channels, spatial), or (batch, spatial, channels). The other arrays,
// and their gradients, are float32, or float64 for float64 data.
typedef struct siluet_norm {
  siluet_activation activation;
  double parameter;
  siluet_dtype dtype;
  size_t batch;
  size_t channels;
  size_t spatial;
  bool channels_last;
  size_t groups;  // 0 for BatchNorm. LayerNorm is one group with a spatial size of 1.
  double eps;
  const void* weight;  // [channels]; NULL for ones
  const void* bias;    // [channels]; NULL for zeros
  void* mean;          // BatchNorm: [channels]; else [batch * groups]
  void* variance;      // likewise; divided by n, not n - 1
  void* running_mean;  // BatchNorm: [channels]; NULL to keep none
  void* running_variance;
  double momentum;
  void* workspace;  // 16-byte aligned. On the CPU it may be NULL, and is then allocated.
} siluet_norm;

SILUET_API siluet_status siluet_norm_workspace_size(const siluet_norm* norm,
                                                    const siluet_executor* executor, size_t* bytes);

// Training: writes the mean and variance of x, updates the running ones, and applies them.
SILUET_API siluet_status siluet_norm_forward(const siluet_norm* norm, const void* x, void* out,
                                             const siluet_executor* executor);

// Reads the mean and variance that siluet_norm_forward wrote.
SILUET_API siluet_status siluet_norm_backward(const siluet_norm* norm, const void* grad,
                                              const void* x, void* grad_x, void* grad_weight,
                                              void* grad_bias, const siluet_executor* executor);

// BatchNorm step by step, for inference or to combine several processes' sums between the steps.
// `count` is the number of values that each channel has in all of them together.

SILUET_API siluet_status siluet_batch_norm_statistics(const siluet_norm* norm, const void* x,
                                                      const siluet_executor* executor);

SILUET_API siluet_status siluet_batch_norm_update_running(const siluet_norm* norm, size_t count,
                                                          const siluet_executor* executor);

// Reads the mean and variance. With both NULL, this is f(x * weight + bias).
SILUET_API siluet_status siluet_batch_norm_apply(const siluet_norm* norm, const void* x, void* out,
                                                 const siluet_executor* executor);

SILUET_API siluet_status siluet_batch_norm_parameter_gradients(const siluet_norm* norm,
                                                               const void* grad, const void* x,
                                                               void* grad_weight, void* grad_bias,
                                                               const siluet_executor* executor);

// A count of 0 means that the statistics were constants; grad_weight and grad_bias are then unused.
SILUET_API siluet_status siluet_batch_norm_input_gradient(const siluet_norm* norm, const void* grad,
                                                          const void* x, const void* grad_weight,
                                                          const void* grad_bias, size_t count,
                                                          void* grad_x,
                                                          const siluet_executor* executor);

// Folds the normalization, without its activation or shape, into the convolution before it, in
// place. `kernel` is [channels * fan_in] of the data's type; `bias` is [channels], zeros if the
// convolution has none.
SILUET_API siluet_status siluet_batch_norm_fold(const siluet_norm* norm, size_t fan_in,
                                                void* kernel, void* bias,
                                                const siluet_executor* executor);

// ---- Dropout behind an activation (SILUET_IDENTITY for none)

// Element i takes word i % 8 / 2 of Philox4x32-7, with the counter (i / 8, stream) and the seed as
// its key. If i is even, the word's halves are swapped. It is dropped if that is below p * 2^32.
typedef struct siluet_dropout {
  siluet_activation activation;
  double parameter;
  siluet_dtype dtype;
  double p;
  bool alpha;  // AlphaDropout, which keeps mean 0 and variance 1
  uint64_t seed;
  uint64_t stream;  // tells layers and steps apart
  // NULL, or a number added to the seed. It lives with the data and is read as the kernel runs, so
  // that a replayed CUDA graph can have a new mask.
  const uint64_t* seed_offset;
} siluet_dropout;

SILUET_API siluet_status siluet_dropout_forward(const siluet_dropout* dropout, const void* x,
                                                void* out, size_t count,
                                                const siluet_executor* executor);

// With SILUET_IDENTITY, x is not needed and may be NULL.
SILUET_API siluet_status siluet_dropout_backward(const siluet_dropout* dropout, const void* grad,
                                                 const void* x, void* out, size_t count,
                                                 const siluet_executor* executor);

// Fills `out` with normal numbers of variance 1 / fan_in. CPU only.
SILUET_API siluet_status siluet_lecun_normal(siluet_dtype dtype, size_t fan_in, uint64_t seed,
                                             void* out, size_t count,
                                             const siluet_executor* executor);

// ---- 8-bit activations. CPU only.

// A code q stands for scale * (q - zero_point).
typedef struct siluet_quantization {
  double scale;
  int zero_point;
  bool is_signed;  // int8, or else uint8
} siluet_quantization;

SILUET_API siluet_status siluet_quantized_forward(siluet_activation activation, double parameter,
                                                  siluet_quantization from, siluet_quantization to,
                                                  const void* x, void* out, size_t count,
                                                  const siluet_executor* executor);

#ifdef __cplusplus
}
#endif

#endif  // SILUET_FUSED_H_

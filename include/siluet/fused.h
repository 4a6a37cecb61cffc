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

// ---- RMSNorm, and norms with a second input. Below, norm(x) includes the weight and the bias.

// How the second input joins in. The last three are for LayerNorm and RMSNorm only.
typedef SILUET_ENUM(siluet_join){
    SILUET_NO_JOIN,         // f(norm(x))
    SILUET_NORM_THEN_ADD,   // f(norm(x) + other), as in ResNet
    SILUET_ADD_THEN_NORM,   // sum = x + other, and then f(norm(sum)), as in transformers
    SILUET_GATE_THEN_NORM,  // norm(x * f(other)), as in Mamba 2
    SILUET_NORM_THEN_GATE,  // norm(x) * f(other), as in Qwen3-Next
} siluet_join;

// The four arrays have x's type and layout. A call needs only those that it uses.
typedef struct siluet_joined_norm {
  siluet_norm norm;
  // RMSNorm, which has LayerNorm's shape and subtracts no mean. `variance` then holds the mean
  // square, and `mean` holds zeros or is NULL.
  bool rms;
  siluet_join join;
  const void* other;
  // SILUET_ADD_THEN_NORM's forward writes this, and normalizes it as it was rounded. Its backward
  // takes the sum as x, needs no `other`, and gives the gradient of both addends in grad_x.
  void* sum;
  const void* grad_sum;  // the gradient of the sum's other uses, to add to grad_x; NULL for none
  void* grad_other;      // written by the other joins' backward. It may be any input but x.
} siluet_joined_norm;

SILUET_API siluet_status siluet_joined_norm_workspace_size(const siluet_joined_norm* joined,
                                                           const siluet_executor* executor,
                                                           size_t* bytes);

SILUET_API siluet_status siluet_joined_norm_forward(const siluet_joined_norm* joined, const void* x,
                                                    void* out, const siluet_executor* executor);

SILUET_API siluet_status siluet_joined_norm_backward(const siluet_joined_norm* joined,
                                                     const void* grad, const void* x, void* grad_x,
                                                     void* grad_weight, void* grad_bias,
                                                     const siluet_executor* executor);

// The two of BatchNorm's steps that SILUET_NORM_THEN_ADD changes.

SILUET_API siluet_status siluet_joined_batch_norm_apply(const siluet_joined_norm* joined,
                                                        const void* x, void* out,
                                                        const siluet_executor* executor);

// Also writes grad_other, which is the gradient before the activation. To finish, give that to
// siluet_batch_norm_input_gradient as `grad`, with SILUET_IDENTITY as the activation.
SILUET_API siluet_status siluet_joined_batch_norm_parameter_gradients(
    const siluet_joined_norm* joined, const void* grad, const void* x, void* grad_weight,
    void* grad_bias, const siluet_executor* executor);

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

// The C API of dense layers: float32, on the CPU. Matrices are dense and by rows, and a weight
// matrix has a row for each input. No output may overlap another array, except where it says so.
// Each thread uses about 128 KiB of stack.
#ifndef SILUET_DENSE_H_
#define SILUET_DENSE_H_

#include "siluet/fused.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- out = dropout(f(x * weight + bias))

// The dropout's fields, and its mask over `out`, are siluet_dropout's.
typedef struct siluet_dense {
  siluet_activation activation;
  double parameter;
  size_t rows;
  size_t inputs;
  size_t outputs;
  const float* weight;
  const float* bias;  // NULL for zeros
  double p;
  bool alpha;
  uint64_t seed;
  uint64_t stream;
} siluet_dense;

// `slope`, of out's shape, gets each output's derivative by its sum. It is NULL for inference.
SILUET_API siluet_status siluet_dense_forward(const siluet_dense* dense, const float* x, float* out,
                                              float* slope, const siluet_executor* executor);

typedef struct siluet_dense_gradients {
  float* sums;  // grad * slope, or 0 at a slope of 0; it may take the place of either
  float* x;     // this and the next two may each be NULL
  float* weight;
  float* bias;
} siluet_dense_gradients;

SILUET_API siluet_status siluet_dense_backward(const siluet_dense* dense, const float* grad,
                                               const float* x, const float* slope,
                                               siluet_dense_gradients gradients,
                                               const siluet_executor* executor);

// ---- LLaMA's block: out = (f(x * gate_weight) . (x * up_weight)) * down_weight

typedef struct siluet_feed_forward {
  siluet_activation activation;
  double parameter;
  size_t rows;
  size_t width;
  size_t hidden;
  const float* gate_weight;  // [width * hidden]
  const float* up_weight;    // [width * hidden]
  const float* down_weight;  // [hidden * width]
  float* saved;              // [2 * rows * hidden], written by forward and read by backward
  float* workspace;          // [rows * hidden] for forward, and twice that for backward
} siluet_feed_forward;

typedef struct siluet_feed_forward_gradients {
  float* x;
  float* gate_weight;
  float* up_weight;
  float* down_weight;
} siluet_feed_forward_gradients;

SILUET_API siluet_status siluet_feed_forward_forward(const siluet_feed_forward* block,
                                                     const float* x, float* out,
                                                     const siluet_executor* executor);

SILUET_API siluet_status siluet_feed_forward_backward(const siluet_feed_forward* block,
                                                      const float* grad, const float* x,
                                                      siluet_feed_forward_gradients gradients,
                                                      const siluet_executor* executor);

#ifdef __cplusplus
}
#endif

#endif  // SILUET_DENSE_H_

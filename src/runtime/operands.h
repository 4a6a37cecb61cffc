// The checked arguments of the kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "siluet/fused.h"

namespace siluet {

enum class Direction : uint8_t { kForward, kBackward };

// Contiguous arrays of one length.
struct Operands {
  double parameter = 0;
  const void* grad = nullptr;  // backward only
  const void* x = nullptr;
  void* out = nullptr;
  bool stream = false;  // the output cannot stay in cache

  void* slope = nullptr;  // a second output, of the kernel that gives values and slopes

  // For a gated unit, whose gate is x.
  const void* up = nullptr;
  void* grad_up = nullptr;
  double limit = 0;
  double up_offset = 0;

  // If the first is set, element i of each is fetched into cache while element i is computed. With
  // arithmetic between its loads, a loop would otherwise keep too few of them in flight.
  std::array<uintptr_t, 3> upcoming{};
};

struct GatedOperands {
  siluet_glu glu;
  Direction direction;
  siluet_input_matrix grad;  // backward only
  siluet_input_matrix gate;
  siluet_input_matrix up;
  siluet_output_matrix out;      // in backward, the gate's gradient
  siluet_output_matrix grad_up;  // backward only
};

// A norm's second input, and the arrays that come with it. See siluet_joined_norm.
struct JoinOperands {
  siluet_join kind = SILUET_NO_JOIN;
  const void* other = nullptr;
  void* sum = nullptr;
  const void* grad_sum = nullptr;
  void* grad_other = nullptr;

  // Whether the activation is applied to `other`, and not to the norm's result.
  constexpr bool IsGated() const {
    return kind == SILUET_GATE_THEN_NORM || kind == SILUET_NORM_THEN_GATE;
  }
};

struct NormOperands : siluet_norm {
  bool rms = false;
  JoinOperands join{};

  constexpr bool IsBatch() const { return groups == 0; }
  constexpr bool IsLayer() const { return groups == 1 && spatial == 1; }  // RMSNorm too
};

// As a number, since it may lie past the array.
inline uintptr_t Address(const void* array, size_t bytes) {
  return reinterpret_cast<uintptr_t>(array) + bytes;
}

constexpr size_t ElementSize(siluet_dtype dtype) {
  return dtype == SILUET_FLOAT64 ? 8 : dtype == SILUET_FLOAT32 ? 4 : 2;
}

constexpr size_t DivideRoundingUp(size_t a, size_t b) { return (a + b - 1) / b; }

}  // namespace siluet

// 8-bit activations, through a table of the float64 formula's results.

#include <algorithm>
#include <array>
#include <cmath>

#include "api/dispatch.h"
#include "runtime/checks.h"
#include "runtime/float_modes.h"
#include "runtime/pool.h"
#include "siluet/fused.h"

namespace siluet {
namespace {

constexpr int kCodes = 256;

int LowestCode(const siluet_quantization& quantization) {
  return quantization.is_signed ? -128 : 0;
}

void Check(const char* side, const siluet_quantization& quantization) {
  if (std::isnan(quantization.scale) || quantization.scale <= 0 || quantization.scale > 1e300) {
    Refuse("the ", side, " scale is ", quantization.scale, ", but must be positive and finite");
  }
  const int lowest = LowestCode(quantization);
  if (quantization.zero_point < lowest || quantization.zero_point >= lowest + kCodes) {
    Refuse("the ", side, " zero point is ", quantization.zero_point, ", but must be from ", lowest,
           " to ", lowest + kCodes - 1);
  }
}

// Indexed by a code's byte. Ties round to even, and results saturate.
std::array<uint8_t, kCodes> MakeTable(const Backend& backend, siluet_activation activation,
                                      double parameter, const siluet_quantization& from,
                                      const siluet_quantization& to) {
  const DefaultFloatModes modes;
  std::array<double, kCodes> values{};
  for (int code = LowestCode(from); code < LowestCode(from) + kCodes; ++code) {
    values[static_cast<uint8_t>(code)] = from.scale * (code - from.zero_point);
  }
  backend.Elementwise(activation, SILUET_FLOAT64, Direction::kForward,
                      {.parameter = parameter, .x = values.data(), .out = values.data()}, kCodes,
                      &kSerialExecutor);

  std::array<uint8_t, kCodes> table{};
  const double lowest = LowestCode(to);
  std::ranges::transform(values, table.begin(), [&](double value) {
    const double code = std::rint(value / to.scale) + to.zero_point;
    return static_cast<uint8_t>(static_cast<int>(std::clamp(code, lowest, lowest + kCodes - 1)));
  });
  return table;
}

}  // namespace
}  // namespace siluet

siluet_status siluet_quantized_forward(siluet_activation activation, double parameter,
                                       siluet_quantization from, siluet_quantization to,
                                       const void* x, void* out, size_t count,
                                       const siluet_executor* executor) {
  using namespace siluet;
  return StatusOf([&] {
    CheckActivation(activation, parameter);
    Check("input", from);
    Check("output", to);
    Array("out", out, count, 1).CheckSameOrApart({{"x", x, count, 1}});
    const CpuBackend& backend = CpuBackendFor(executor, "8-bit activations");
    if (count == 0) return;
    backend.Translate(MakeTable(backend, activation, parameter, from, to).data(),
                      static_cast<const uint8_t*>(x), static_cast<uint8_t*>(out), count, executor);
  });
}

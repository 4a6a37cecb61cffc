// The accuracy contract: how an error is measured, and how large it may be.
#pragma once

#include <bit>
#include <cstdint>

#include "accuracy/reference.h"
#include "runtime/operands.h"

namespace siluet::accuracy {

struct Format {
  const char* name;
  double epsilon;  // one ULP of 1
  double smallest_normal;
  double top_binade;  // the largest finite power of two
  double crossing_slack;
  double value_bound;
  double derivative_bound;

  [[nodiscard]] double Bound(Direction direction) const {
    return direction == Direction::kForward ? value_bound : derivative_bound;
  }
};

// In the order of siluet_dtype.
inline constexpr Format kFormats[] = {
    {"float32", 0x1p-23, 0x1p-126, 0x1p127, 0x1p-22, 4, 8},
    {"float64", 0x1p-52, 0x1p-1022, 0x1p1023, 0x1p-51, 4, 8},
    {"float16", 0x1p-10, 0x1p-14, 0x1p15, 0x1p-22, 0.51, 0.51},
    {"bfloat16", 0x1p-7, 0x1p-126, 0x1p127, 0x1p-22, 0.51, 0.51},
};

// An exact result, against which computed ones are measured.
template <class R>
class Goal {
 public:
  Goal() = default;

  SILUET_ANYWHERE Goal(const Format& format, Direction direction, const reference::Exact<R>& exact)
      : overflow_(2 * R(format.top_binade)) {
    const bool forward = direction == Direction::kForward;
    exact_ = Saturate(forward ? exact.value : exact.derivative);
    const bool crossing = !forward && exact.crossing >= R(-2.5) && exact.crossing <= R(-0.25);
    slack_ = crossing ? format.crossing_slack : 0;

    // At a power of two, this takes the smaller ULP below it.
    auto binade = static_cast<double>(exact_ > 0 ? exact_ : 0 - exact_);
    const auto bits = std::bit_cast<uint64_t>(binade);
    binade = std::bit_cast<double>(bits == 0 ? 0 : (bits - 1) & 0x7FF0000000000000);
    per_ulp_ = 1 / (R(binade > format.smallest_normal ? binade : format.smallest_normal) *
                    R(format.epsilon));

    // An absolute bound comes on top of a 16-bit type's rounding. In the wider types it is the
    // whole allowance, and the unit is the share of it that makes the bound 4 or 8.
    if (!exact.absolute) return;
    const double allowed = forward ? 0x1p-20 : 0x1p-18;
    if (format.value_bound < 1) {
      slack_ = allowed;
    } else {
      per_ulp_ = (forward ? format.value_bound : format.derivative_bound) / allowed;
    }
  }

  // In ULP. Infinite where just one of the two is NaN.
  [[nodiscard]] SILUET_ANYWHERE double Error(double computed) const {
    const R difference = Saturate(computed) - exact_;
    const R error = ((difference < 0 ? -difference : difference) - slack_) * per_ulp_;
    const double without_a_number = (computed != computed) == (exact_ != exact_) ? 0 : HUGE_VAL;
    return error != error ? without_a_number : static_cast<double>(error);
  }

 private:
  // Infinity counts as the number after the largest finite one, as it does in rounding.
  [[nodiscard]] SILUET_ANYWHERE R Saturate(R x) const {
    return x > overflow_ ? overflow_ : x < -overflow_ ? -overflow_ : x;
  }

  R overflow_;
  R exact_;
  R slack_;
  R per_ulp_;
};

struct Worst {
  double error = 0;
  double input = 0;

  // Ties go to the lower input, so that the order of merging does not matter.
  SILUET_ANYWHERE void Note(const Worst& other) {
    if (other.error > error || (other.error == error && other.input < input)) *this = other;
  }
};

}  // namespace siluet::accuracy

// Runs kernels on given inputs and finds their worst errors.
#pragma once

#include <hwy/base.h>

#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <vector>

#include "accuracy/cases.h"
#include "accuracy/contract.h"
#include "cpu/targets.h"

namespace siluet::accuracy {

inline constexpr std::array kDirections{Direction::kForward, Direction::kBackward};

template <class T>
inline constexpr siluet_dtype kDtype = std::is_same_v<T, float>            ? SILUET_FLOAT32
                                       : std::is_same_v<T, double>         ? SILUET_FLOAT64
                                       : std::is_same_v<T, hwy::float16_t> ? SILUET_FLOAT16
                                                                           : SILUET_BFLOAT16;

inline std::vector<cpu::Target> SupportedTargets() {
  std::vector<cpu::Target> targets;
  std::ranges::copy_if(cpu::Targets(), std::back_inserter(targets), &cpu::Target::supported);
  return targets;
}

// Something that computes the activations.
struct Contender {
  const char* name;
  std::function<void(siluet_activation, siluet_dtype, Direction, const Operands&, size_t count)>
      run;
};

inline std::vector<Contender> CpuContenders() {
  std::vector<Contender> contenders;
  for (const cpu::Target& target : SupportedTargets()) {
    contenders.push_back({target.name, [target](auto activation, auto dtype, auto direction,
                                                const auto& operands, size_t count) {
                            target.kernel(activation, dtype, direction)(operands, 0, count);
                          }});
  }
  return contenders;
}

// The worst errors so far of one activation, for each target and direction.
template <class T>
class Measurement {
  using R = std::conditional_t<std::is_same_v<T, double>, reference::Quad, double>;

 public:
  Measurement(const Case& subject, std::span<const Contender> targets)
      : subject_(subject), targets_(targets), worst_(targets.size()) {}

  void Add(std::span<const T> x) {
    for (size_t i = 0; i < x.size(); i += kBatch) {
      AddBatch(x.subspan(i, std::min(kBatch, x.size() - i)));
    }
  }

  void Merge(const Measurement& other) {
    for (size_t t = 0; t < targets_.size(); ++t) {
      for (size_t d = 0; d < 2; ++d) worst_[t][d].Note(other.worst_[t][d]);
    }
  }

  [[nodiscard]] const Worst& Result(size_t target, Direction direction) const {
    return worst_[target][static_cast<size_t>(direction)];
  }

 private:
  static constexpr size_t kBatch = 512;

  static double Widen(T x) { return hwy::ConvertScalarTo<double>(x); }

  // In separate simple loops, which the compiler can vectorize.
  void AddBatch(std::span<const T> x) {
    std::array<reference::Exact<R>, kBatch> exact;
    std::array<Goal<R>, kBatch> goals;
    std::array<T, kBatch> out;
    std::ranges::transform(x, exact.begin(), [&](T input) {
      return reference::Evaluate<R>(subject_.activation, subject_.parameter, Widen(input));
    });
    const Operands operands{subject_.parameter, ones_.data(), x.data(), out.data()};

    for (size_t d = 0; d < 2; ++d) {
      const Direction direction = kDirections[d];
      for (size_t i = 0; i < x.size(); ++i) goals[i] = {kFormats[kDtype<T>], direction, exact[i]};
      for (size_t t = 0; t < targets_.size(); ++t) {
        targets_[t].run(subject_.activation, kDtype<T>, direction, operands, x.size());
        const auto error = [&](size_t i) { return goals[i].Error(Widen(out[i])); };
        Worst& worst = worst_[t][d];
        size_t worse = 0;
        for (size_t i = 0; i < x.size(); ++i) worse += error(i) > worst.error ? 1 : 0;
        for (size_t i = 0; worse > 0 && i < x.size(); ++i) worst.Note({error(i), Widen(x[i])});
      }
    }
  }

  Case subject_;
  std::span<const Contender> targets_;
  std::vector<std::array<Worst, 2>> worst_;
  std::vector<T> ones_ = std::vector<T>(kBatch, hwy::ConvertScalarTo<T>(1.0F));
};

}  // namespace siluet::accuracy

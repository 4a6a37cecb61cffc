// Tries all 2^32 float32 inputs on every target that this CPU has, and prints the worst errors as a
// Markdown table. Fails if any breaks the contract.
//
//   siluet_sweep [ACTIVATION [PARAMETER]]

#include <bit>
#include <cstdio>
#include <exception>
#include <format>
#include <mutex>
#include <print>

#include "accuracy/cases.h"
#include "accuracy/measure.h"
#include "runtime/checks.h"
#include "runtime/parallel.h"
#include "siluet/siluet.hpp"

namespace siluet::accuracy {
namespace {

std::vector<Case> ChosenCases(std::span<char*> arguments) {
  if (arguments.empty()) return Cases({0.7});  // a parameter that float32 cannot hold
  Activation chosen = Activation::named(arguments[0]);
  if (arguments.size() > 1) chosen.parameter = std::stod(arguments[1]);
  CheckActivation(chosen.kind, chosen.parameter);
  return {{chosen.kind, chosen.parameter}};
}

#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL  // judging takes longer than the kernels do
[[gnu::flatten, gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#endif
void MeasurePatterns(size_t begin, size_t end, Measurement<float>& measurement) {
  std::array<float, 4096> x{};
  for (size_t bits = begin; bits < end;) {
    for (float& element : x) element = std::bit_cast<float>(static_cast<uint32_t>(bits++));
    measurement.Add(x);
  }
}

Measurement<float> Sweep(const Case& subject, std::span<const Contender> targets) {
  Measurement<float> total(subject, targets);
  std::mutex mutex;
  ParallelFor(nullptr, size_t{1} << 32, size_t{1} << 22, [&](size_t begin, size_t end) {
    Measurement<float> part(subject, targets);
    MeasurePatterns(begin, end, part);
    const std::scoped_lock lock(mutex);
    total.Merge(part);
  });
  return total;
}

bool PrintTable(const std::vector<Case>& cases) {
  const std::vector<Contender> targets = CpuContenders();
  std::print("| Function |");
  for (const char* direction : {"Value", "Derivative"}) {
    for (const Contender& target : targets) std::print(" {}, {} |", direction, target.name);
  }
  std::print("\n|");
  for (size_t column = 0; column <= 2 * targets.size(); ++column) std::print(" --- |");

  bool within_contract = true;
  for (const Case& subject : cases) {
    const Measurement<float> measurement = Sweep(subject, targets);
    std::print("\n| `{}` |", subject.Label());
    for (const Direction direction : kDirections) {
      for (size_t target = 0; target < targets.size(); ++target) {
        const Worst& worst = measurement.Result(target, direction);
        std::print(" {} |", worst.error > 0
                                ? std::format("{:.2f} at {:.9g}", worst.error, worst.input)
                                : "exact");
        within_contract &= worst.error <= kFormats[SILUET_FLOAT32].Bound(direction);
      }
    }
    std::fflush(stdout);
  }
  std::println("\n\nThe contract {}.", within_contract ? "holds" : "is BROKEN");
  return within_contract;
}

}  // namespace
}  // namespace siluet::accuracy

int main(int argc, char** argv) try {
  using namespace siluet::accuracy;
  return PrintTable(ChosenCases({argv + 1, argv + argc})) ? 0 : 1;
} catch (const std::exception& error) {
  std::println(stderr, "siluet_sweep: {}", error.what());
  return 2;
}

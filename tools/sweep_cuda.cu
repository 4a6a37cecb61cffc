// Tries every float32, float16 and bfloat16 input on the GPU, and prints the worst errors as a
// Markdown table. Fails if any breaks the contract.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <thrust/device_vector.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/tabulate.h>
#include <thrust/transform_reduce.h>

#include <algorithm>
#include <cstdio>  // nvcc cannot compile <print>

#include "accuracy/cases.h"
#include "accuracy/contract.h"
#include "siluet/siluet.hpp"

template <>
inline constexpr siluet_dtype siluet::dtype_of<__half> = SILUET_FLOAT16;
template <>
inline constexpr siluet_dtype siluet::dtype_of<__nv_bfloat16> = SILUET_BFLOAT16;

namespace siluet::accuracy {

template <class T>
struct Pattern {
  __device__ T operator()(size_t i) const {
    const size_t bits = first + i;
    T x;
    memcpy(&x, &bits, sizeof x);
    return x;
  }

  size_t first;
};

template <class T>
struct Judge {
  __device__ Worst operator()(size_t i) const {
    const double input = static_cast<float>(x[i]);
    const auto exact = reference::Evaluate<double>(subject.activation, subject.parameter, input);
    return {Goal<double>(format, direction, exact).Error(static_cast<float>(out[i])), input};
  }

  Case subject;
  Format format;
  Direction direction;
  const T* x;
  const T* out;
};

struct Worse {
  __host__ __device__ Worst operator()(Worst a, const Worst& b) const {
    a.Note(b);
    return a;
  }
};

template <class T>
class Sweeper {
 public:
  bool PrintCells(const Case& subject) {
    bool within_contract = true;
    for (const Direction direction : {Direction::kForward, Direction::kBackward}) {
      const Worst worst = Sweep(subject, direction);
      std::printf(worst.error > 0 ? " %.3f |" : " exact |", worst.error);
      within_contract &= worst.error <= kFormats[dtype_of<T>].Bound(direction);
    }
    return within_contract;
  }

 private:
  static constexpr size_t kPatterns = size_t{1} << (8 * sizeof(T));
  static constexpr size_t kBatch = std::min(kPatterns, size_t{1} << 27);

  Worst Sweep(const Case& subject, Direction direction) {
    const Executor executor = cuda_executor(nullptr);
    const Activation activation{subject.activation, subject.parameter};
    const std::span x(x_.data().get(), kBatch);
    const std::span out(out_.data().get(), kBatch);
    const Judge<T> judge{subject, kFormats[dtype_of<T>], direction, x.data(), out.data()};
    Worst worst;
    for (size_t first = 0; first < kPatterns; first += kBatch) {
      thrust::tabulate(x_.begin(), x_.end(), Pattern<T>{first});
      if (direction == Direction::kForward) {
        forward(activation, x, out, &executor);
      } else {
        backward(activation, {ones_.data().get(), kBatch}, x, out, &executor);
      }
      const thrust::counting_iterator<size_t> indices(0);
      worst = thrust::transform_reduce(indices, indices + kBatch, judge, worst, Worse());
    }
    return worst;
  }

  thrust::device_vector<T> x_{thrust::device_vector<T>(kBatch)};
  thrust::device_vector<T> out_{thrust::device_vector<T>(kBatch)};
  thrust::device_vector<T> ones_{thrust::device_vector<T>(kBatch, T(1.0F))};
};

bool PrintTable() {
  Sweeper<float> single;
  Sweeper<__half> half;
  Sweeper<__nv_bfloat16> brain;
  std::printf(
      "| Function | float32 | derivative | float16 | derivative | bfloat16 | derivative |\n");
  std::printf("| --- | --- | --- | --- | --- | --- | --- |");
  bool within_contract = true;
  for (const Case& subject : Cases({0.7})) {
    std::printf("\n| `%s` |", subject.Label().c_str());
    within_contract &= single.PrintCells(subject);
    within_contract &= half.PrintCells(subject);
    within_contract &= brain.PrintCells(subject);
  }
  std::printf("\n\nThe contract %s.\n", within_contract ? "holds" : "is BROKEN");
  return within_contract;
}

}  // namespace siluet::accuracy

int main() try {
  return siluet::accuracy::PrintTable() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "siluet_cuda_sweep: %s\n", error.what());
  return 2;
}

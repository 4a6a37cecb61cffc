// All that is particular to a real GPU: a few instructions, and the forms of launch.
// tests/cuda/simulated_device.h gives the same on the host.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <array>
#include <bit>
#include <cub/block/block_reduce.cuh>
#include <stdexcept>
#include <string>

#include "cuda/launch.h"
#include "siluet/siluet.h"

#define SILUET_INLINE __device__ __forceinline__
#define SILUET_OUT_OF_LINE __device__ __noinline__
#define SILUET_UNROLL _Pragma("unroll")

namespace siluet::cuda {

// Within 1 ULP.
SILUET_INLINE float HardwareReciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Within 2 ULP.
SILUET_INLINE float HardwareExp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// A plain assignment may be merged with the narrow path's stores, and so split.
SILUET_INLINE void StoreWide(const Pack& pack, void* to) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(__cvta_generic_to_global(to)), "r"(pack.words[0]), "r"(pack.words[1]),
                 "r"(pack.words[2]), "r"(pack.words[3]));
}

template <siluet_dtype kDtype>
SILUET_INLINE std::array<float, 2> WidenHalves(uint32_t word) {
  if constexpr (kDtype == SILUET_BFLOAT16) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000)};
  } else {
    const float2 pair = __half22float2(reinterpret_cast<const __half2&>(word));
    return {pair.x, pair.y};
  }
}

template <siluet_dtype kDtype>
SILUET_INLINE uint32_t NarrowHalves(float low, float high) {
  if constexpr (kDtype == SILUET_BFLOAT16) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

inline void Check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

// Applies a warp's shuffle to each word of a value.
template <class T, class Shuffle>
SILUET_INLINE T Shuffled(const T& value, const Shuffle& shuffle) {
  auto words = std::bit_cast<std::array<uint32_t, sizeof(T) / sizeof(uint32_t)>>(value);
  SILUET_UNROLL
  for (uint32_t& word : words) word = shuffle(word);
  return std::bit_cast<T>(words);
}

// The sum over this thread's team. Every thread of the block must call it.
template <class Sum>
SILUET_INLINE Sum TeamSum(Sum sum, unsigned team) {
  constexpr unsigned kWholeWarp = 0xFFFFFFFF;
  // After this, only the first of a team's threads in each warp holds a sum that is used.
  for (unsigned apart = min(team, kWarpThreads) / 2; apart > 0; apart /= 2) {
    sum = sum + Shuffled(sum, [&](uint32_t w) { return __shfl_down_sync(kWholeWarp, w, apart); });
  }
  const unsigned first = threadIdx.x & ~(team - 1);
  if (team <= kWarpThreads) {
    return Shuffled(sum,
                    [&](uint32_t w) { return __shfl_sync(kWholeWarp, w, first % kWarpThreads); });
  }

  __shared__ cub::Uninitialized<std::array<Sum, kBlockThreads / kWarpThreads>> storage;
  auto& by_warp = storage.Alias();
  if (threadIdx.x % kWarpThreads == 0) by_warp[threadIdx.x / kWarpThreads] = sum;
  __syncthreads();
  sum = by_warp[first / kWarpThreads];
  for (unsigned warp = 1; warp < team / kWarpThreads; ++warp)
    sum = sum + by_warp[first / kWarpThreads + warp];
  return sum;
}

// The fewest blocks that a multiprocessor must hold, or 0 to let the compiler choose. For sums of
// four columns a thread, it would spill a register to make room for a fourth block.
template <Form kForm, class Body>
constexpr int FewestBlocks() {
  if constexpr (requires { decltype(Body::terms)::kFewestBlocks; }) {
    return decltype(Body::terms)::kFewestBlocks;
  } else if constexpr (kForm == Form::kColumnSums) {
    return std::tuple_size_v<std::invoke_result_t<Body, unsigned, unsigned>> == 4 ? 3 : 0;
  }
  return 0;
}

template <Form kForm, class Body>
__global__ __launch_bounds__(kBlockThreads, FewestBlocks<kForm, Body>()) void Kernel(
    const __grid_constant__ Body body) {
  if constexpr (kForm == Form::kIndependent) {
    body(blockIdx.x, threadIdx.x);
  } else if constexpr (kForm == Form::kBlockSum) {
    using Sum = decltype(body(0, 0));
    using Reduce = cub::BlockReduce<Sum, kBlockThreads>;
    __shared__ typename Reduce::TempStorage storage;
    const Sum total = Reduce(storage).Sum(body(blockIdx.x, threadIdx.x));
    if (threadIdx.x == 0) body.Finish(blockIdx.x, 0, total);
  } else if constexpr (kForm == Form::kTeamSums) {
    body.Finish(blockIdx.x, threadIdx.x, TeamSum(body(blockIdx.x, threadIdx.x), body.Across()));
  } else {
    using Row = decltype(body(0, 0));
    __shared__ cub::Uninitialized<std::array<Row, kBlockThreads>> storage;
    storage.Alias()[threadIdx.x] = body(blockIdx.x, threadIdx.x);
    __syncthreads();
    FinishColumn(body, storage.Alias(), blockIdx.x, threadIdx.x);
  }
}

template <Form kForm, class Body>
void Launch(void* stream, size_t blocks, Body body) {
  if (blocks > INT32_MAX) throw std::invalid_argument("the array is too large for one CUDA grid");
  std::array<void*, 1> arguments{&body};
  Check(cudaLaunchKernel(Kernel<kForm, Body>, static_cast<unsigned>(blocks), kBlockThreads,
                         arguments.data(), 0, static_cast<cudaStream_t>(stream)));
}

inline void ZeroBytes(void* stream, void* data, size_t bytes) {
  Check(cudaMemsetAsync(data, 0, bytes, static_cast<cudaStream_t>(stream)));
}

}  // namespace siluet::cuda

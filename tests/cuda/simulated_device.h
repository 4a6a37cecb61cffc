// src/cuda/device.h on the host: a grid is two loops, and device memory is ordinary memory.
#pragma once

#include <hwy/base.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "cuda/launch.h"
#include "siluet/siluet.h"

#define SILUET_INLINE inline
#define SILUET_OUT_OF_LINE
#define SILUET_UNROLL

namespace siluet::cuda {

inline float HardwareReciprocal(float x) { return 1 / x; }
inline float HardwareExp2(float x) { return std::exp2(x); }

inline void StoreWide(const Pack& pack, void* to) { *static_cast<Pack*>(to) = pack; }

template <siluet_dtype kDtype>
using Half = std::conditional_t<kDtype == SILUET_BFLOAT16, hwy::bfloat16_t, hwy::float16_t>;

template <siluet_dtype kDtype>
std::array<float, 2> WidenHalves(uint32_t word) {
  return {hwy::ConvertScalarTo<float>(Half<kDtype>::FromBits(word & 0xFFFF)),
          hwy::ConvertScalarTo<float>(Half<kDtype>::FromBits(word >> 16))};
}

template <siluet_dtype kDtype>
uint32_t NarrowHalves(float low, float high) {
  const auto bits = [](float x) -> uint32_t {
    return hwy::BitCastScalar<uint16_t>(hwy::ConvertScalarTo<Half<kDtype>>(x));
  };
  return bits(low) | bits(high) << 16;
}

// Adds in the device's order: by halves within each warp, and then warp after warp.
template <class Body, class Results>
void FinishTeams(const Body& body, Results& results, unsigned block) {
  const unsigned team = body.Across();
  for (unsigned apart = std::min(team, kWarpThreads) / 2; apart > 0; apart /= 2) {
    for (unsigned thread = 0; thread + apart < kBlockThreads; ++thread)
      results[thread] = results[thread] + results[thread + apart];
  }
  for (unsigned first = 0; first < kBlockThreads; first += team) {
    auto sum = results[first];
    for (unsigned thread = kWarpThreads; thread < team; thread += kWarpThreads)
      sum = sum + results[first + thread];
    for (unsigned thread = first; thread < first + team; ++thread) body.Finish(block, thread, sum);
  }
}

template <Form kForm, class Body>
void Launch(void* /*stream*/, size_t blocks, const Body& body) {
  for (unsigned block = 0; block < blocks; ++block) {
    if constexpr (kForm == Form::kIndependent) {
      for (unsigned thread = 0; thread < kBlockThreads; ++thread) body(block, thread);
    } else if constexpr (kForm == Form::kBlockSum) {
      auto total = body(block, 0);
      for (unsigned thread = 1; thread < kBlockThreads; ++thread)
        total = total + body(block, thread);
      body.Finish(block, 0, total);
    } else {
      std::array<decltype(body(0, 0)), kBlockThreads> results;
      for (unsigned thread = 0; thread < kBlockThreads; ++thread)
        results[thread] = body(block, thread);
      if constexpr (kForm == Form::kTeamSums) {
        FinishTeams(body, results, block);
      } else {
        for (unsigned thread = 0; thread < kBlockThreads; ++thread)
          FinishColumn(body, results, block, thread);
      }
    }
  }
}

inline void ZeroBytes(void* /*stream*/, void* data, size_t bytes) { std::memset(data, 0, bytes); }

}  // namespace siluet::cuda

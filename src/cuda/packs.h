// A thread moves 16 bytes at a time, and computes on them as an array of lanes.
#pragma once

#include "cuda/vocabulary.h"
#include "runtime/operands.h"

namespace siluet::cuda {

// How many of a pack's elements exist, and whether one instruction can move them.
struct Extent {
  unsigned count;
  bool wide;
};

template <class... Pointers>
bool ArePackAligned(Pointers... pointers) {
  return ((Address(pointers, 0) % sizeof(Pack) == 0) && ...);
}

template <siluet_dtype kDtype>
class Packs {
  static constexpr bool kNarrow = kDtype != SILUET_FLOAT32;

 public:
  using Element = std::conditional_t<kNarrow, uint16_t, uint32_t>;
  using V = One<kNarrow>;
  static constexpr unsigned kLanes = sizeof(Pack) / sizeof(Element);
  using Values = std::array<V, kLanes>;

  // The elements from array[offset], `step` apart.
  static SILUET_INLINE Pack Load(const void* array, size_t offset, Extent extent, size_t step = 1) {
    const Element* from = static_cast<const Element*>(array) + offset;
    return extent.wide ? *reinterpret_cast<const Pack*>(from) : Gather(from, extent.count, step);
  }

  static SILUET_INLINE void Store(const Values& values, void* array, size_t offset, Extent extent,
                                  size_t step = 1) {
    Element* to = static_cast<Element*>(array) + offset;
    const Pack pack = Narrow(values);
    if (extent.wide) {
      StoreWide(pack, to);
    } else {
      Scatter(pack, to, extent.count, step);
    }
  }

  static SILUET_INLINE Values Widen(const Pack& pack) {
    return Each([&](unsigned i) -> V {
      if constexpr (kNarrow) {
        return {WidenHalves<kDtype>(pack.words[i / 2])[i % 2]};
      } else {
        return FromBits<false>(pack.words[i]);
      }
    });
  }

  static SILUET_INLINE V LoadOne(const void* array, size_t offset) {
    return Widen({{static_cast<const Element*>(array)[offset]}})[0];
  }

  // As they would come back from memory.
  static SILUET_INLINE Values Rounded(const Values& values) { return Widen(Narrow(values)); }

  static SILUET_INLINE Values Sum(const Values& a, const Values& b) {
    return Each([&](unsigned i) { return Add(a[i], b[i]); });
  }
  static SILUET_INLINE Values Product(const Values& a, const Values& b) {
    return Each([&](unsigned i) { return Mul(a[i], b[i]); });
  }

  // {make(0), make(1), ...}, unrolled so that it stays in registers.
  template <class Make>
  static SILUET_INLINE auto Each(const Make& make) {
    std::array<decltype(make(0U)), kLanes> results;
    SILUET_UNROLL
    for (unsigned i = 0; i < kLanes; ++i) results[i] = make(i);
    return results;
  }

 private:
  static constexpr unsigned kPerWord = kLanes / 4;

  static SILUET_INLINE Pack Narrow(const Values& values) {
    Pack pack;
    SILUET_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      if constexpr (kNarrow) {
        pack.words[i] = NarrowHalves<kDtype>(values[2 * i].lane, values[2 * i + 1].lane);
      } else {
        pack.words[i] = BitsOf(values[i]);
      }
    }
    return pack;
  }

  static SILUET_INLINE Pack Gather(const Element* from, unsigned count, size_t step) {
    Pack pack{};
    SILUET_UNROLL
    for (unsigned i = 0; i < kLanes; ++i) {
      if (i < count) pack.words[i / kPerWord] |= uint32_t{from[i * step]} << (i % kPerWord * 16);
    }
    return pack;
  }

  static SILUET_INLINE void Scatter(Pack pack, Element* to, unsigned count, size_t step) {
    SILUET_UNROLL
    for (unsigned i = 0; i < kLanes; ++i) {
      if (i < count)
        to[i * step] = static_cast<Element>(pack.words[i / kPerWord] >> (i % kPerWord * 16));
    }
  }
};

// Calls use(P()) with the Packs of `dtype`.
template <class Use>
auto WithPacks(siluet_dtype dtype, const Use& use) {
  if (dtype == SILUET_FLOAT16) return use(Packs<SILUET_FLOAT16>());
  if (dtype == SILUET_BFLOAT16) return use(Packs<SILUET_BFLOAT16>());
  return use(Packs<SILUET_FLOAT32>());
}

}  // namespace siluet::cuda

// The one loop that applies a formula to an array.

namespace siluet::SILUET_TARGET {

template <template <class> class FormulaFor, class Stored, Direction kDirection>
class Elementwise {
  using Memory = Storage<Stored>;
  using V = typename Memory::V;
  using Parts = typename Memory::Parts;
  using Formula = FormulaFor<V>;

  static constexpr size_t kStep = Memory::kElements;
  static constexpr size_t kUnroll = 4 / Memory::kParts;  // four vectors share one test of range
  static constexpr size_t kBlock = kUnroll * kStep;
  static constexpr size_t kExtremeRun = 8 * kBlock;
  static constexpr size_t kWorthAligning = 16 * kBlock;

 public:
  static void Run(const Operands& operands, size_t begin, size_t end) {
    const Elementwise loop(operands);
    const bool align = end - begin >= kWorthAligning;
    const bool stream = operands.stream && align;
    const size_t head =
        (0 - reinterpret_cast<uintptr_t>(loop.out_ + begin) / sizeof(Stored)) % kStep;

    size_t stop = begin + (align ? head : 0);
    while (begin < end) {
      loop.RunWhole(begin, stop);
      begin = loop.RunOrdinary(stop, end, stream);
      // Where one extreme block follows another, more are likely.
      stop = HWY_MIN(begin + (begin == stop ? kExtremeRun : kBlock), end);
    }
    if (stream) hwy::FlushStream();
  }

 private:
  explicit Elementwise(const Operands& operands)
      : formula_(MakeFormula<Formula>(operands.parameter)),
        grad_(static_cast<const Stored*>(operands.grad)),
        x_(static_cast<const Stored*>(operands.x)),
        out_(static_cast<Stored*>(operands.out)) {}

  // The results for x, which came from `count` elements at index i.
  SILUET_INLINE Parts Apply(auto range, Parts x, size_t i, size_t count = kStep) const {
    if constexpr (kDirection == Direction::kForward) {
      for (V& part : x) part = Forward(formula_, range, part);
    } else {
      const Parts grad = Memory::Load(grad_ + i, count);
      for (size_t p = 0; p < x.size(); ++p) x[p] = Backward(formula_, range, grad[p], x[p]);
    }
    return x;
  }

  // Runs up to the first block that is short or has an extreme element, and returns its index.
  SILUET_INLINE size_t RunOrdinary(size_t i, size_t end, bool stream) const {
    for (; i + kBlock <= end; i += kBlock) {
      std::array<Parts, kUnroll> block;
      V peak = Splat<V>(0);
      for (size_t u = 0; u < kUnroll; ++u) {
        block[u] = Memory::Load(x_ + i + u * kStep);
        for (const V& part : block[u]) peak = UpperBound(peak, Abs(part));
      }
      if (HWY_UNLIKELY(!hn::AllTrue(hn::DFromV<V>(), IsOrdinary(formula_, peak)))) break;

      HWY_UNROLL(4)
      for (size_t u = 0; u < kUnroll; ++u) block[u] = Apply(Ordinary{}, block[u], i + u * kStep);

      if (stream) {
        for (size_t u = 0; u < kUnroll; ++u) {
          Memory::Prefetch(x_ + i + u * kStep);
          if constexpr (kDirection == Direction::kBackward) Memory::Prefetch(grad_ + i + u * kStep);
          Memory::Stream(block[u], out_ + i + u * kStep);
        }
      } else {
        for (size_t u = 0; u < kUnroll; ++u) Memory::Store(block[u], out_ + i + u * kStep);
      }
    }
    return i;
  }

  SILUET_INLINE void RunWhole(size_t i, size_t end) const {
    for (; i < end; i += kStep) {
      const size_t count = end - i;
      Memory::Store(Apply(Whole{}, Memory::Load(x_ + i, count), i, count), out_ + i, count);
    }
  }

  Formula formula_;
  const Stored* grad_;
  const Stored* x_;
  Stored* out_;
};

}  // namespace siluet::SILUET_TARGET

// The one loop that applies a formula to arrays, alone or in a gated unit.

namespace siluet::SILUET_TARGET {

enum class Task : uint8_t { kForward, kBackward, kValueAndSlope };

// With sixteen registers, four vectors of these values spill more than they gain. By measurement.
template <class Formula>
inline constexpr bool kIsQuickerInThrees = false;
template <class V>
inline constexpr bool kIsQuickerInThrees<Tanh<V>> = true;
template <class V>
inline constexpr bool kIsQuickerInThrees<GeluTanh<V>> = true;
template <class V>
inline constexpr bool kIsQuickerInThrees<Silu<V>> = true;

template <template <class> class FormulaFor, class Stored, Task kTask, bool kGated>
class Loop {
  static constexpr bool kBackward = kTask == Task::kBackward;
  static constexpr bool kNeedsValue = !kBackward || kGated;
  static constexpr bool kNeedsSlope = kTask != Task::kForward;

  // Where a derivative crosses zero, bfloat16 needs as many digits as float16.
  using Aim =
      std::conditional_t<(sizeof(Stored) > 2), void,
                         std::conditional_t<hwy::IsSame<Stored, hwy::float16_t>() || kNeedsSlope,
                                            ForFloat16, ForBfloat16>>;

  using Floats = typename Codec<Stored>::V;
  static constexpr bool kSelects =
      std::is_base_of_v<Selecting<Floats>, FormulaFor<Floats>> && !kGated;

  // Only products of short numbers meet ties often enough for their direction to matter.
  static constexpr Rounding kRounding =
      kSelects ? Rounding::kNeedless
      : std::is_base_of_v<ExponentFree<Floats>, FormulaFor<Floats>> || kGated
          ? Rounding::kTiesToEven
          : Rounding::kAnyTies;
  // Converting float16 would take longer than such a formula itself.
  static constexpr bool kOnBits = kSelects && !kNeedsSlope && hwy::IsSame<Stored, hwy::float16_t>();
  using Memory =
      Storage<Stored, kRounding, Codec<std::conditional_t<kOnBits, Float16Bits, Stored>>>;
  using V = typename Memory::V;
  using Parts = typename Memory::Parts;
  using Formula = FormulaFor<V>;

  static constexpr size_t kOutputs = kNeedsValue && kNeedsSlope ? 2 : 1;
  using Results = std::array<Parts, kOutputs>;

  // Vectors that share one test of their range: as many as the registers hold at once.
  static constexpr size_t kVectors = [] {
    if (HWY_MAX_BYTES == 64) return !kGated ? 6 : sizeof(Stored) == 2 ? 4 : 2;
    if (!HWY_NATIVE_FMA) return 2;
    return sizeof(Stored) == 4 && (kGated || (kIsQuickerInThrees<Formula> && !kNeedsSlope)) ? 3 : 4;
  }();
  static constexpr size_t kUnroll = kVectors / Memory::kParts;
  static constexpr size_t kStep = Memory::kElements;
  static constexpr size_t kBlock = kUnroll * kStep;
  static constexpr size_t kExtremeRun = 8 * kBlock;
  static constexpr size_t kWorthAligning = 16 * kBlock;

 public:
  static void Run(const Operands& operands, size_t begin, size_t end) {
    if constexpr (std::is_same_v<Formula, Swish<V>>) {  // SiLU is quicker, and must have its bits
      if (operands.parameter == 1)
        return Loop<Silu, Stored, kTask, kGated>::Run(operands, begin, end);
    }
    const Loop loop(operands);
    const size_t head = ElementsToAlignment(loop.out_.front() + begin);
    const bool align = end - begin >= kWorthAligning;
    const bool stream =
        operands.stream && align && head == ElementsToAlignment(loop.out_.back() + begin);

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
  SILUET_INLINE explicit Loop(const Operands& operands)
      : formula_(MakeFormula<Formula>(operands.parameter)),
        reach_(formula_.Reach()),
        clamps_(operands.limit, operands.up_offset),
        grad_(static_cast<const Stored*>(operands.grad)),
        x_(static_cast<const Stored*>(operands.x)),
        up_(static_cast<const Stored*>(operands.up)),
        upcoming_(operands.upcoming) {
    out_.back() = static_cast<Stored*>(kGated ? operands.grad_up : operands.out);
    out_.front() =
        static_cast<Stored*>(kTask == Task::kValueAndSlope ? operands.slope : operands.out);
  }

  static size_t ElementsToAlignment(const Stored* pointer) {
    return (0 - reinterpret_cast<uintptr_t>(pointer) / sizeof(Stored)) % kStep;
  }

  SILUET_INLINE bool IsClamped() const { return kGated && clamps_.Any(); }

  // The formula's value, slope or both, for `count` elements at index i.
  SILUET_INLINE Results Evaluate(auto range, bool clamped, size_t i, size_t count = kStep) const {
    Parts x = Memory::Load(x_ + i, count);
    if constexpr (kGated) {
      for (V& part : x) part = clamped ? clamps_.Gate(part) : part;
    }
    Results results;
    SILUET_UNROLL
    for (size_t p = 0; p < x.size(); ++p) {
      if constexpr (kNeedsSlope) results.front()[p] = SlopeOf(formula_, range, x[p]);
      if constexpr (kNeedsValue) results.back()[p] = ValueOf(formula_, range, x[p]);
    }
    return results;
  }

  // The outputs, from those and the other inputs.
  SILUET_INLINE Results Combine(Results results, bool clamped, size_t i,
                                size_t count = kStep) const {
    const Parts slope = results.front();
    const Parts value = results.back();
    const Parts grad = kBackward ? Memory::Load(grad_ + i, count) : value;
    const Parts up = kGated ? Memory::Load(up_ + i, count) : value;
    SILUET_UNROLL
    for (size_t p = 0; p < up.size(); ++p) {
      V factor = up[p];
      if constexpr (kGated) factor = clamped ? clamps_.Up(factor) : factor;
      if constexpr (kGated && kBackward) {
        auto gradients = DifferentiateGated(grad[p], value[p], slope[p], factor);
        if (clamped) gradients = clamps_.Pass(gradients, Memory::Load(x_ + i, count)[p], up[p]);
        results[0][p] = gradients.gate;
        results[1][p] = gradients.up;
      } else if constexpr (kGated || kBackward) {
        results[0][p] = Mul(results[0][p], kGated ? factor : grad[p]);
      }
      if constexpr (kBackward && kIsPartlyFlat<Formula>) {
        results[0][p] = ZeroWhereFlat(slope[p], results[0][p]);
      }
    }
    return results;
  }

  // Runs up to the first block that is short or has an extreme element, and returns its index.
  SILUET_INLINE size_t RunOrdinary(size_t i, size_t end, bool stream) const {
    // A branch inside a block would keep its vectors from being interleaved.
    if constexpr (kGated) {
      if (IsClamped()) return RunBlocks<2 / Memory::kParts, true>(i, end, stream);
    }
    i = RunBlocks<kUnroll, false>(i, end, stream);
    // Tiles and rows are seldom a whole number of such blocks.
    if constexpr (kUnroll % 3 == 0) {
      if (end - i < kBlock) return RunBlocks<1, false>(i, end, false);
    }
    return i;
  }

  template <size_t kSteps, bool kClamped>
  SILUET_INLINE size_t RunBlocks(size_t i, size_t end, bool stream) const {
    for (; i + kSteps * kStep <= end; i += kSteps * kStep) {
      if (HWY_UNLIKELY(!reach_.template Admits<kSteps>(x_ + i))) break;
      if (upcoming_[0] != 0) FetchUpcoming(i, kSteps * kStep);
      std::array<Results, kSteps> results;
      SILUET_UNROLL
      for (size_t u = 0; u < kSteps; ++u) {
        const size_t at = i + u * kStep;
        results[u] = Combine(Evaluate(Ordinary<Aim>{}, kClamped, at), kClamped, at);
      }

      if (stream) {
        for (size_t u = 0; u < kSteps; ++u) Stream(results[u], i + u * kStep);
      } else {
        for (size_t u = 0; u < kSteps; ++u) Store(results[u], i + u * kStep);
      }
    }
    return i;
  }

  SILUET_INLINE void RunWhole(size_t begin, size_t end) const {
    const bool clamped = IsClamped();
    if constexpr (kGated || kBackward) {
      // In two passes: multiplying a subnormal makes some CPUs repeat all the work around it.
      std::array<Results, kExtremeRun / kStep> results;
      Results* next = results.data();
      for (size_t i = begin; i < end; i += kStep)
        *next++ = Evaluate(Whole<Aim>{}, clamped, i, end - i);
      next = results.data();
      for (size_t i = begin; i < end; i += kStep)
        Store(Combine(*next++, clamped, i, end - i), i, end - i);
    } else {
      for (size_t i = begin; i < end; i += kStep)
        Store(Evaluate(Whole<Aim>{}, clamped, i, end - i), i, end - i);
    }
  }

  SILUET_INLINE void Store(const Results& results, size_t i, size_t count = kStep) const {
    for (size_t o = 0; o < kOutputs; ++o) Memory::Store(results[o], out_[o] + i, count);
  }

  SILUET_INLINE void FetchUpcoming(size_t i, size_t count) const {
    for (size_t byte = 0; byte < count * sizeof(Stored); byte += 64) {
      for (const uintptr_t start : upcoming_) {
        Prefetch(start + i * sizeof(Stored) + byte);
      }
    }
  }

  SILUET_INLINE void Stream(const Results& results, size_t i) const {
    for (size_t o = 0; o < kOutputs; ++o) Memory::Stream(results[o], out_[o] + i);
  }

  Formula formula_;
  MagnitudeLimit<Stored> reach_;
  Clamps<V> clamps_;
  const Stored* grad_;
  const Stored* x_;
  const Stored* up_;
  std::array<uintptr_t, 3> upcoming_;
  std::array<Stored*, kOutputs> out_;
};

template <template <class> class Formula, class Stored, bool kGated>
inline constexpr std::array<cpu::Kernel, 2> kByDirection{
    &Loop<Formula, Stored, Task::kForward, kGated>::Run,
    &Loop<Formula, Stored, Task::kBackward, kGated>::Run};

// In the order of siluet_dtype.
template <template <class> class Formula, bool kGated>
inline constexpr std::array kByType{
    kByDirection<Formula, float, kGated>, kByDirection<Formula, double, kGated>,
    kByDirection<Formula, hwy::float16_t, kGated>, kByDirection<Formula, hwy::bfloat16_t, kGated>};

template <bool kGated>
cpu::Kernel FindLoop(siluet_activation activation, siluet_dtype dtype, Direction direction) {
#define SILUET_KERNELS(NAME, name, Formula, ...) kByType<Formula, kGated>,
  static constexpr std::array kKernels { SILUET_ACTIVATIONS(SILUET_KERNELS, SILUET_KERNELS) };
#undef SILUET_KERNELS
  return kKernels[activation][dtype][static_cast<size_t>(direction)];
}

}  // namespace siluet::SILUET_TARGET

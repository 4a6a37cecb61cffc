// The depthwise convolution's inner loops. Vectors lie along the channels, and a strip of
// neighbouring pixels stays in registers while a window of scratch rows slides under it.

namespace siluet::SILUET_TARGET {

// Each line of pixels needs this much room behind it, since the last strip may be too long.
inline constexpr size_t kStripPixels = 7;

// What one line of results is made from: pixel j is the sum over lines l and taps t of
// lines[l][j · stride + t] · weights[first_taps[l] + t · tap_step].
struct Window {
  void AddLine(const float* line, size_t first_tap) {
    lines[count] = line;
    first_taps[count++] = first_tap;
  }

  size_t taps;
  size_t stride;
  ptrdiff_t tap_step;
  size_t width;  // of a scratch row, both in the lines and in the weights
  size_t pixels;
  size_t channels;
  size_t count = 0;
  std::array<const float*, SILUET_CONV_MAX_SIZE> lines{};
  std::array<size_t, SILUET_CONV_MAX_SIZE> first_taps{};
};

template <size_t kTaps, size_t kStride>
class WindowLoops {
  using D = hn::ScalableTag<float>;

 public:
  // `start` is a row to add to every result.
  static void Correlate(const Window& window, const float* weights, const float* start,
                        Rows<float> out, cpu::Lookahead& lookahead) {
    ForEachStrip(window, lookahead, [&]<size_t kPixels>(size_t pixel, size_t c) SILUET_LAMBDA {
      std::array<Floats, kPixels> sums;
      sums.fill(hn::Load(D(), start + c));
      for (size_t line = 0; line < window.count; ++line) {
        std::array<Floats, kTaps> taps;
        SILUET_UNROLL
        for (size_t t = 0; t < kTaps; ++t)
          taps[t] = hn::Load(D(), Tap(window, weights + c, line, t));
        Slide<kPixels>(window, line, pixel, c, [&](Floats v, size_t j, size_t t) SILUET_LAMBDA {
          sums[j] = MulAdd(v, taps[t], sums[j]);
        });
      }
      SILUET_UNROLL
      for (size_t j = 0; j < kPixels; ++j) hn::Store(sums[j], D(), out.At(pixel + j, c));
    });
  }

  // The gradient of the weights, if `factors` is that of the results. It is added to `totals`,
  // which is laid out as the weights are. Behind the last pixel, the factors must be zeros.
  static void AddWeightGradient(const Window& window, Rows<const float> factors, float* totals,
                                cpu::Lookahead& lookahead) {
    ForEachStrip(window, lookahead, [&]<size_t kPixels>(size_t pixel, size_t c) SILUET_LAMBDA {
      std::array<Floats, kPixels> strip;
      SILUET_UNROLL
      for (size_t j = 0; j < kPixels; ++j) strip[j] = hn::Load(D(), factors.At(pixel + j, c));
      for (size_t line = 0; line < window.count; ++line) {
        std::array<Floats, kTaps> sums;
        Slide<kPixels>(window, line, pixel, c, [&](Floats v, size_t j, size_t t) SILUET_LAMBDA {
          sums[t] = j == 0 ? Mul(v, strip[j]) : MulAdd(v, strip[j], sums[t]);
        });
        SILUET_UNROLL
        for (size_t t = 0; t < kTaps; ++t) {
          float* total = Tap(window, totals + c, line, t);
          hn::Store(Add(hn::Load(D(), total), sums[t]), D(), total);
        }
      }
    });
  }

 private:
  static constexpr size_t kShortStripPixels = 4;

  template <class T>
  static SILUET_INLINE T* Tap(const Window& window, T* weights, size_t line, size_t tap) {
    const auto step = window.tap_step * static_cast<ptrdiff_t>(window.width);
    return weights + window.first_taps[line] * window.width + static_cast<ptrdiff_t>(tap) * step;
  }

  // Calls visit<pixels>(first pixel, first channel).
  template <class Visit>
  static SILUET_INLINE void ForEachStrip(const Window& window, cpu::Lookahead& lookahead,
                                         const Visit& visit) {
    for (size_t pixel = 0; pixel < window.pixels; pixel += kStripPixels) {
      const size_t left = window.pixels - pixel;
      for (size_t c = 0; c < window.channels; c += kFloatLanes) {
        lookahead.Advance(kStripPixels * (kTaps + 1) * window.count);
        if (left > kShortStripPixels) {
          visit.template operator()<kStripPixels>(pixel, c);
        } else {
          visit.template operator()<kShortStripPixels>(pixel, c);
        }
      }
    }
  }

  // Loads each of a line's pixels once, and calls use(it, j, t) for every result and tap it meets.
  template <size_t kPixels, class Use>
  static SILUET_INLINE void Slide(const Window& window, size_t line, size_t pixel, size_t c,
                                  const Use& use) {
    const size_t width = window.width;
    const float* from = window.lines[line] + pixel * kStride * width + c;
    HWY_UNROLL(32)
    for (size_t i = 0; i < (kPixels - 1) * kStride + kTaps; ++i, from += width) {
      const Floats v = hn::Load(D(), from);
      SILUET_UNROLL
      for (size_t t = 0; t < kTaps; ++t) {
        if (i >= t && (i - t) % kStride == 0 && (i - t) / kStride < kPixels)
          use(v, (i - t) / kStride, t);
      }
    }
  }
};

inline void Correlate(const Window& window, const float* weights, const float* start,
                      Rows<float> out, cpu::Lookahead& lookahead) {
  static constexpr auto kLoops = []<size_t... kShape>(std::index_sequence<kShape...>) {
    return std::array{&WindowLoops<kShape / 2 + 1, kShape % 2 + 1>::Correlate...};
  }(std::make_index_sequence<size_t{2} * SILUET_CONV_MAX_SIZE>());
  kLoops[(window.taps - 1) * 2 + window.stride - 1](window, weights, start, out, lookahead);
}

// The window's stride must be 1.
inline void AddWeightGradient(const Window& window, Rows<const float> factors, float* totals,
                              cpu::Lookahead& lookahead) {
  static constexpr auto kLoops = []<size_t... kTaps>(std::index_sequence<kTaps...>) {
    return std::array{&WindowLoops<kTaps + 1, 1>::AddWeightGradient...};
  }(std::make_index_sequence<SILUET_CONV_MAX_SIZE>());
  kLoops[window.taps - 1](window, factors, totals, lookahead);
}

}  // namespace siluet::SILUET_TARGET

// Walks a tile in lines, along each of which the coefficients stay in registers.

namespace siluet::SILUET_TARGET {

// Whether each row or each column of a tile has its own coefficients.
enum class Axis : uint8_t { kRows, kColumns };

template <class T>
using Lanes = hn::Vec<hn::ScalableTag<T>>;

// One vector's worth of a tile, or less.
template <class T>
struct Spot {
  SILUET_INLINE Lanes<T> Load(const T* tile) const {
    return Storage<T>::Load(tile + index, count)[0];
  }
  SILUET_INLINE void Store(Lanes<T> v, T* tile) const {
    Storage<T>::Store({v}, tile + index, count);
  }

  // Part of it as doubles. Some CPUs convert from memory twice as fast as from a register.
  SILUET_INLINE Lanes<double> LoadPart(const T* tile, size_t part, Lanes<double> padding) const {
    const hn::ScalableTag<double> wide;
    const hn::Rebind<T, decltype(wide)> d;
    const T* from = tile + index + part * hn::Lanes(d);
    const auto widen = [&](auto v) SILUET_LAMBDA {
      if constexpr (std::is_same_v<T, double>) {
        return v;
      } else {
        return hn::PromoteTo(wide, v);
      }
    };
    if (count >= Storage<T>::kElements) return widen(hn::LoadU(d, from));
    const size_t left = count - std::min(count, part * hn::Lanes(d));
    return IfThenElse(hn::FirstN(wide, left), widen(hn::LoadN(d, from, left)), padding);
  }

  // The same place, a tile further on.
  SILUET_INLINE void Prefetch(const T* tile) const {
    siluet::Prefetch(Address(tile + index, sizeof(Buffer<T>)));
  }

  size_t index;
  size_t count;
};

// Calls visit(spot) along a run.
template <class T, class Visit>
SILUET_INLINE void ForEachSpot(size_t begin, size_t end, const Visit& visit) {
  constexpr size_t kLanes = Storage<T>::kElements;
  HWY_UNROLL(4)
  for (size_t whole = (end - begin) / kLanes; whole > 0; --whole, begin += kLanes) {
    visit(Spot<T>{begin, kLanes});
  }
  if (begin < end) visit(Spot<T>{begin, end - begin});
}

// sum = a + b, where b is a tile of a stored array. `sum` may be either.
template <class T>
void AddTile(const Stage<T>& stage, const Tile& tile, const T* a, const void* b_array, T* sum) {
  Buffer<T> buffer;
  const T* b = stage.Read(b_array, tile, buffer.data());
  ForEachSpot<T>(0, tile.Size(), [=](Spot<T> spot) SILUET_LAMBDA {
    spot.Store(Add(spot.Load(a), spot.Load(b)), sum);
  });
}

// Sums for each row or column, always in double.
struct SumArrays {
  double* plain;
  double* weighted;

  Sums At(size_t i) const { return {plain[i], weighted[i]}; }
};

// The lanes of a vector as doubles.
template <class V>
SILUET_INLINE auto AsDoubles(V v) {
  const hn::ScalableTag<double> d;
  if constexpr (std::is_same_v<Lane<V>, double>) {
    return std::array{v};
  } else {
    return std::array{hn::PromoteLowerTo(d, v), hn::PromoteUpperTo(d, v)};
  }
}

// A running sum in two halves that take turns, so that no addition waits for the one before it.
template <class V>
class RunningSum {
 public:
  SILUET_INLINE RunningSum() : older_(Splat<V>(0)), newer_(older_) {}

  SILUET_INLINE void Take(V term) { Turn(Add(older_, term)); }
  SILUET_INLINE void TakeProduct(V a, V b) { Turn(MulAdd(a, b, older_)); }
  SILUET_INLINE V Total() const { return Add(older_, newer_); }

 private:
  SILUET_INLINE void Turn(V sum) {
    older_ = newer_;
    newer_ = sum;
  }

  V older_;
  V newer_;
};

// A row, or one vector's worth of columns.
template <class T, Axis kAxis>
class Line {
 public:
  SILUET_INLINE Line(const Tile& tile, Spot<T> place)
      : rows_(tile.rows), columns_(tile.columns), place_(place) {}

  SILUET_INLINE Lanes<T> Coefficient(const T* by_line) const {
    return kAxis == Axis::kRows ? Splat<Lanes<T>>(by_line[place_.index]) : place_.Load(by_line);
  }

  template <class Visit>
  SILUET_INLINE void ForEach(const Visit& visit) const {
    if constexpr (kAxis == Axis::kRows) {
      ForEachSpot<T>(place_.index * columns_, (place_.index + 1) * columns_, visit);
    } else {
      HWY_UNROLL(2)
      for (size_t row = 0; row < rows_; ++row)
        visit(Spot<T>{row * columns_ + place_.index, place_.count});
    }
  }

  template <size_t kParts>
  SILUET_INLINE void AddTo(double* by_line, const std::array<Lanes<double>, kParts>& sum) const {
    constexpr size_t kLanes = Storage<double>::kElements;
    if constexpr (kAxis == Axis::kRows) {
      by_line[place_.index] +=
          hn::ReduceSum(hn::ScalableTag<double>(), kParts == 1 ? sum[0] : Add(sum[0], sum.back()));
    } else {
      for (size_t part = 0; part < kParts && part * kLanes < place_.count; ++part) {
        const Spot<double> spot{place_.index + part * kLanes, place_.count - part * kLanes};
        spot.Store(Add(spot.Load(by_line), sum[part]), by_line);
      }
    }
  }

 private:
  size_t rows_;
  size_t columns_;
  Spot<T> place_;
};

template <class T, Axis kAxis, class Visit>
SILUET_INLINE void ForEachLine(const Tile& tile, const Visit& visit) {
  if constexpr (kAxis == Axis::kRows) {
    for (size_t row = 0; row < tile.rows; ++row) visit(Line<T, kAxis>(tile, {row, 1}));
  } else {
    constexpr size_t kLanes = Storage<T>::kElements;
    size_t first = 0;
    for (; first + kLanes <= tile.columns; first += kLanes)
      visit(Line<T, kAxis>(tile, {first, kLanes}));
    if (first < tile.columns) visit(Line<T, kAxis>(tile, {first, tile.columns - first}));
  }
}

// The passes that all the normalizations share. Each takes its coefficients by line. Those that may
// be the first to read a tile can prefetch the next, which only slows them where it is in cache.
template <class T, Axis kAxis>
struct Passes {
  using V = Lanes<T>;

  template <bool kPrefetches = false>
  static void AddMoments(const Tile& tile, const T* x, const T* centres, SumArrays sums) {
    ForEachLine<T, kAxis>(tile, [=](const auto& line) SILUET_LAMBDA {
      AddMomentsOf<kPrefetches>(line, x, centres, sums);
    });
  }

  // In double throughout, so that it matters little how far the centre is from the mean.
  template <bool kPrefetches = false>
  static SILUET_INLINE void AddMomentsOf(const Line<T, kAxis>& line, const T* x, const T* centres,
                                         SumArrays sums) {
    const auto centre = AsDoubles(line.Coefficient(centres));
    constexpr size_t kParts = std::tuple_size_v<decltype(centre)>;
    std::array<RunningSum<Lanes<double>>, kParts> plain{};
    std::array<RunningSum<Lanes<double>>, kParts> weighted{};
    line.ForEach([&](Spot<T> spot) SILUET_LAMBDA {
      if constexpr (kPrefetches) spot.Prefetch(x);
      for (size_t part = 0; part < kParts; ++part) {
        const auto centred = Sub(spot.LoadPart(x, part, centre[part]), centre[part]);
        plain[part].TakeProduct(centred, Splat<Lanes<double>>(1));  // the adders are busier
        weighted[part].TakeProduct(centred, centred);
      }
    });
    const auto totals = [](const auto& parts) SILUET_LAMBDA {
      std::array<Lanes<double>, kParts> total;
      for (size_t part = 0; part < kParts; ++part) total[part] = parts[part].Total();
      return total;
    };
    line.AddTo(sums.plain, totals(plain));
    line.AddTo(sums.weighted, totals(weighted));
  }

  static void AddGradientSums(const Tile& tile, const T* dz, const T* x, const T* means,
                              SumArrays sums) {
    ForEachLine<T, kAxis>(tile, [=](const auto& line) SILUET_LAMBDA {
      const V mean = line.Coefficient(means);
      RunningSum<V> plain;
      RunningSum<V> weighted;
      line.ForEach([&](Spot<T> spot) SILUET_LAMBDA {
        const V gradient = spot.Load(dz);
        plain.Take(gradient);
        weighted.TakeProduct(gradient, Sub(spot.Load(x), mean));
      });
      line.AddTo(sums.plain, AsDoubles(plain.Total()));
      line.AddTo(sums.weighted, AsDoubles(weighted.Total()));
    });
  }

  static void Normalize(const Tile& tile, const T* x, const T* means, const T* scales,
                        const T* biases, T* z) {
    ForEachLine<T, kAxis>(tile, [=](const auto& line) SILUET_LAMBDA {
      const V mean = line.Coefficient(means);
      const V scale = line.Coefficient(scales);
      const V bias = line.Coefficient(biases);
      line.ForEach([&](Spot<T> spot) SILUET_LAMBDA {
        spot.Store(Normalized(spot.Load(x), mean, scale, bias), z);
      });
    });
  }

  template <bool kPrefetches = false>
  static void Differentiate(const Tile& tile, const T* dz, const T* x, const T* means,
                            const T* scales, Feedback<const T*> feedbacks, T* grad_x) {
    ForEachLine<T, kAxis>(tile, [=](const auto& line) SILUET_LAMBDA {
      const V mean = line.Coefficient(means);
      const V scale = line.Coefficient(scales);
      const Feedback<V> feedback{line.Coefficient(feedbacks.slope),
                                 line.Coefficient(feedbacks.offset)};
      line.ForEach([&](Spot<T> spot) SILUET_LAMBDA {
        if constexpr (kPrefetches) {
          spot.Prefetch(dz);
          spot.Prefetch(x);
        }
        spot.Store(InputGradient(spot.Load(dz), spot.Load(x), mean, scale, feedback), grad_x);
      });
    });
  }
};

// The coefficients and sums of as many lines as a tile may have.
inline constexpr size_t kMostLines = kTileElements<float>;

template <class T>
struct alignas(64) LineCoefficients {
  std::array<T, kMostLines> mean;
  std::array<T, kMostLines> scale;
  std::array<T, kMostLines> bias;
  std::array<T, kMostLines> slope;
  std::array<T, kMostLines> offset;

  void Set(size_t line, Feedback<T> feedback) {
    slope[line] = feedback.slope;
    offset[line] = feedback.offset;
  }
  Feedback<const T*> Feedbacks() const { return {slope.data(), offset.data()}; }
};

// Sums for `count` lines, at the start of `memory`.
inline SumArrays SumsAt(double* memory, size_t count) { return {memory, memory + count}; }

inline SumArrays ZeroSumsAt(double* memory, size_t count) {
  std::memset(memory, 0, 2 * count * sizeof(double));
  return SumsAt(memory, count);
}

// Adds each later chunk of sums into the first, in order.
inline SumArrays Total(double* memory, size_t count, size_t chunks, size_t chunk_stride) {
  for (size_t chunk = 1; chunk < chunks; ++chunk) {
    for (size_t i = 0; i < 2 * count; ++i) memory[i] += memory[chunk * chunk_stride + i];
  }
  return SumsAt(memory, count);
}

// Reductions are cut into chunks by their shape alone, so the threads cannot change their order.
inline constexpr size_t kMostChunks = 128;
inline constexpr size_t kChunkElements = 32768;

// Chunk number `chunk` of `chunks` begins at this one of `count` items.
inline size_t ChunkStart(size_t chunk, size_t chunks, size_t count) {
  return count * chunk / chunks;
}

}  // namespace siluet::SILUET_TARGET

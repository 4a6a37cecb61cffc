// LayerNorm and RMSNorm, whose statistics go by row and whose parameters go by column. A band is
// the rows that share a tile, or one row that needs several. The norm's input u is x, or x after a
// join.

namespace siluet::SILUET_TARGET {

template <class T>
class LayerNorm {
  using V = Lanes<T>;
  using ByRow = Passes<T, Axis::kRows>;

 public:
  explicit LayerNorm(const NormOperands& norm)
      : arrays_(norm),
        stage_(norm.dtype),
        join_(norm),
        workspace_(static_cast<double*>(norm.workspace)),
        rows_(norm.batch),
        width_(norm.channels),
        band_rows_(std::max<size_t>(kTileElements<T> / width_, 1)),
        // Each chunk has sums for every column, which should be few beside its elements.
        chunks_(std::clamp<size_t>(std::min(rows_ * width_ / kChunkElements, rows_ / 64), 1,
                                   kMostChunks)),
        padded_width_(hwy::RoundUpTo(width_, 16)),
        chunk_doubles_(2 * padded_width_ + (2 + (join_.GatesInput() ? 2 : 1) * band_rows_) *
                                               padded_width_ * sizeof(T) / sizeof(double)) {}

  size_t WorkspaceDoubles() const { return chunks_ * chunk_doubles_; }

  void Forward(const void* x, void* out, const Executor* executor) const {
    ParallelFor(executor, rows_, DivideRoundingUp(kChunkElements, width_),
                [&](size_t begin, size_t end) HWY_ATTR {
                  ForEachBand(begin, end, [&](Band band) HWY_ATTR { ForwardBand(band, x, out); });
                });
  }

  void Backward(GradientInputs inputs, void* grad_x, ParameterGradients gradients,
                const Executor* executor) const {
    ParallelFor(executor, chunks_, 1, [&](size_t begin, size_t end) HWY_ATTR {
      // These chunks run one after another, so the first one's scratch serves them all.
      auto* memory = reinterpret_cast<T*>(workspace_ + begin * chunk_doubles_ + 2 * padded_width_);
      const Scratch scratch{memory, memory + padded_width_, memory + 2 * padded_width_,
                            memory + (2 + band_rows_) * padded_width_};
      for (size_t chunk = begin; chunk < end; ++chunk)
        BackwardChunk(chunk, inputs, grad_x, scratch);
    });
    StoreGradients<T>(Total(workspace_, width_, chunks_, chunk_doubles_), width_, gradients);
  }

 private:
  // Rows whose parameter gradients are summed in T, before they join the sums in double.
  static constexpr size_t kRowsInT = 64;

  struct Band {
    size_t first;
    size_t rows;
  };

  struct Scratch {
    T* grad_weight;
    T* grad_bias;
    T* dz;     // a band's
    T* gated;  // a band's u, if a gate comes first
  };

  template <class Visit>
  void ForEachBand(size_t begin, size_t end, const Visit& visit) const {
    for (; begin < end; begin += band_rows_) visit(Band{begin, std::min(band_rows_, end - begin)});
  }

  // Calls visit(tile, its first column).
  template <class Visit>
  void ForEachTile(Band band, const Visit& visit) const {
    for (size_t column = 0; column < width_; column += kTileElements<T>) {
      const size_t offset = band.first * width_ + column;
      const size_t columns = std::min(kTileElements<T>, width_ - column);
      visit(Tile{offset, band.rows, columns, width_, offset + band.rows * width_}, column);
    }
  }

  // If so, the first pass's u is still at hand for the second.
  bool BandIsOneTile() const { return width_ <= kTileElements<T>; }

  void Prepare(Band band, LineCoefficients<T>& lines) const {
    for (size_t r = 0; r < band.rows; ++r) {
      lines.mean[r] = arrays_.Mean(band.first + r);
      lines.scale[r] = arrays_.InverseDeviation(band.first + r);
    }
  }

  // Calls visit(spot in the tile, spot among the columns, x̂) along one row of a tile.
  template <class Visit>
  static SILUET_INLINE void ForEachStandardized(const Tile& tile, size_t column, size_t row,
                                                const T* x, const LineCoefficients<T>& lines,
                                                const Visit& visit) {
    const V mean = Splat<V>(lines.mean[row]);
    const V scale = Splat<V>(lines.scale[row]);
    const size_t start = row * tile.columns;
    ForEachSpot<T>(0, tile.columns, [&](Spot<T> in_row) SILUET_LAMBDA {
      const Spot<T> spot{start + in_row.index, in_row.count};
      visit(spot, Spot<T>{column + in_row.index, in_row.count},
            Standardized(spot.Load(x), mean, scale));
    });
  }

  static SILUET_INLINE V LoadOr(const T* array, Spot<T> spot, T otherwise) {
    return array != nullptr ? spot.Load(array) : Splat<V>(otherwise);
  }

  // An activation prefetches the next tiles as it computes. Without one, the passes below must.
  static SILUET_INLINE void PrefetchAt(Spot<T> spot, const Upcoming& upcoming) {
    for (const uintptr_t tile : upcoming) Prefetch(tile + spot.index * sizeof(T));
  }

  template <bool kPrefetches = false>
  void Normalize(const Tile& tile, size_t column, const T* x, const LineCoefficients<T>& lines,
                 T* z, Upcoming upcoming = {}) const {
    const T* weight = arrays_.weight;
    const T* bias = arrays_.bias;
    for (size_t r = 0; r < tile.rows; ++r) {
      ForEachStandardized(
          tile, column, r, x, lines, [=](Spot<T> spot, Spot<T> at, V standard) SILUET_LAMBDA {
            if constexpr (kPrefetches) PrefetchAt(spot, upcoming);
            spot.Store(MulAdd(standard, LoadOr(weight, at, 1), LoadOr(bias, at, 0)), z);
          });
    }
  }

  // Adds to the sums by column and by row, and leaves w dz in the scratch.
  template <bool kPrefetches = false>
  void Accumulate(const Tile& tile, size_t column, const T* x, const T* dz,
                  const LineCoefficients<T>& lines, Scratch scratch, SumArrays by_row,
                  Upcoming upcoming = {}) const {
    const T* weight = arrays_.weight;
    T* scaled_dz = scratch.dz + column;
    for (size_t r = 0; r < tile.rows; ++r) {
      RunningSum<V> plain;
      RunningSum<V> weighted;
      ForEachStandardized(
          tile, column, r, x, lines, [&](Spot<T> spot, Spot<T> at, V standard) SILUET_LAMBDA {
            if constexpr (kPrefetches) PrefetchAt(spot, upcoming);
            const V gradient = spot.Load(dz);
            at.Store(MulAdd(gradient, standard, at.Load(scratch.grad_weight)), scratch.grad_weight);
            at.Store(Add(gradient, at.Load(scratch.grad_bias)), scratch.grad_bias);
            const V scaled = Mul(gradient, LoadOr(weight, at, 1));
            spot.Store(scaled, scaled_dz);
            plain.Take(scaled);
            weighted.TakeProduct(scaled, standard);
          });
      const Line<T, Axis::kRows> line(tile, {r, 1});
      line.AddTo(by_row.plain, AsDoubles(plain.Total()));
      line.AddTo(by_row.weighted, AsDoubles(weighted.Total()));
    }
  }

  void ForwardBand(Band band, const void* x, void* out) const {
    LineCoefficients<T> lines;
    std::array<double, 2 * kMostLines> memory;
    Buffer<T> buffer;
    const SumArrays sums = ZeroSumsAt(memory.data(), band.rows);
    const T* u = nullptr;
    ForEachTile(band, [&](const Tile& tile, size_t column) HWY_ATTR {
      u = join_.MakeInput(tile, x, out, buffer.data());
      for (size_t r = 0; column == 0 && r < band.rows; ++r)
        lines.mean[r] = arrays_.rms ? 0 : u[r * width_];
      ByRow::AddMoments(tile, u, lines.mean.data(), sums);
    });
    for (size_t r = 0; r < band.rows; ++r)
      arrays_.SetStatistics(band.first + r, lines.mean[r], sums.At(r), width_);

    Prepare(band, lines);
    ForEachTile(band, [&](const Tile& tile, size_t column) HWY_ATTR {
      if (!BandIsOneTile()) u = join_.RecallInput(tile, x, out, buffer.data());
      if (join_.LeavesZAlone()) {
        T* y = stage_.Open(out, tile, buffer.data());
        Normalize<true>(tile, column, u, lines, y, join_.NextTiles(tile, x, out));
        stage_.Close(out, tile, y);
      } else {
        Normalize(tile, column, u, lines, buffer.data());
        join_.WriteOutput(tile, buffer.data(), x, out);
      }
    });
  }

  void BackwardChunk(size_t chunk, GradientInputs inputs, void* grad_x, Scratch scratch) const {
    const SumArrays totals = ZeroSumsAt(workspace_ + chunk * chunk_doubles_, width_);
    const size_t end = ChunkStart(chunk + 1, chunks_, rows_);
    for (size_t row = ChunkStart(chunk, chunks_, rows_); row < end; row += kRowsInT) {
      std::fill_n(scratch.grad_weight, width_, 0);
      std::fill_n(scratch.grad_bias, width_, 0);
      ForEachBand(row, std::min(row + kRowsInT, end),
                  [&](Band band) HWY_ATTR { BackwardBand(band, inputs, grad_x, scratch); });
      for (size_t c = 0; c < width_; ++c) {
        totals.weighted[c] += scratch.grad_weight[c];
        totals.plain[c] += scratch.grad_bias[c];
      }
    }
  }

  void BackwardBand(Band band, GradientInputs inputs, void* grad_x, Scratch scratch) const {
    LineCoefficients<T> lines;
    Prepare(band, lines);
    std::array<double, 2 * kMostLines> memory;
    const SumArrays sums = ZeroSumsAt(memory.data(), band.rows);
    Buffer<T> x_buffer;
    Buffer<T> buffer;
    const T* u = nullptr;
    ForEachTile(band, [&](const Tile& tile, size_t column) HWY_ATTR {
      T* z = scratch.dz + column;
      u = join_.GatesInput() ? join_.Gate(tile, inputs.x, scratch.gated + column, inputs.grad)
                             : stage_.Read(inputs.x, tile, x_buffer.data());
      if (join_.LeavesZAlone()) {
        const T* dz = stage_.Read(inputs.grad, tile, buffer.data());
        Accumulate<true>(tile, column, u, dz, lines, scratch, sums,
                         join_.NextTiles(tile, inputs, grad_x));
      } else {
        Normalize(tile, column, u, lines, z);
        const T* dz = join_.DifferentiateOutput(tile, z, inputs, grad_x, buffer);
        Accumulate(tile, column, u, dz, lines, scratch, sums);
      }
    });
    for (size_t r = 0; r < band.rows; ++r) {
      lines.Set(r, arrays_.RowFeedback(lines.scale[r], sums.plain[r], sums.weighted[r],
                                       PerValue<T>(width_)));
    }

    ForEachTile(band, [&](const Tile& tile, size_t column) HWY_ATTR {
      if (!BandIsOneTile()) {
        u = join_.GatesInput() ? scratch.gated + column
                               : stage_.Read(inputs.x, tile, x_buffer.data());
      }
      T* grad_u = join_.OpenInputGradient(tile, grad_x, buffer.data());
      ByRow::Differentiate(tile, scratch.dz + column, u, lines.mean.data(), lines.scale.data(),
                           lines.Feedbacks(), grad_u);
      join_.WriteInputGradients(tile, grad_u, inputs.x, grad_x);
    });
  }

  NormArrays<T> arrays_;
  Stage<T> stage_;
  LayerJoin<T> join_;
  double* workspace_;
  size_t rows_;
  size_t width_;
  size_t band_rows_;
  size_t chunks_;
  size_t padded_width_;
  size_t chunk_doubles_;  // its sums, and then its Scratch
};

}  // namespace siluet::SILUET_TARGET

// LayerNorm, whose statistics go by row and whose parameters go by column. A band is the rows that
// share a tile, or one row that needs several.

namespace siluet::SILUET_TARGET {

template <class T>
class LayerNorm {
  using ByRow = Passes<T, Axis::kRows>;
  using ByColumn = Passes<T, Axis::kColumns>;

 public:
  static bool Serves(const siluet_norm& norm) { return norm.groups == 1 && norm.spatial == 1; }

  explicit LayerNorm(const siluet_norm& norm)
      : arrays_(norm),
        stage_(norm.dtype),
        activator_(norm.activation, norm.parameter),
        workspace_(static_cast<double*>(norm.workspace)),
        rows_(norm.batch),
        width_(norm.channels),
        band_rows_(std::clamp<size_t>(kTileElements<T> / width_, 1, kMostLines)),
        // Each chunk has sums for every column, which should be few beside its elements.
        chunks_(std::clamp<size_t>(std::min(rows_ * width_ / kChunkElements, rows_ / 32), 1,
                                   kMostChunks)) {}

  size_t WorkspaceDoubles() const { return chunks_ * 2 * width_; }

  void Forward(const void* x, void* out, const Executor* executor) const {
    ParallelFor(executor, rows_, DivideRoundingUp(kChunkElements, width_),
                [&](size_t begin, size_t end) HWY_ATTR {
                  ForEachBand(begin, end, [&](Band band) HWY_ATTR { ForwardBand(band, x, out); });
                });
  }

  void Backward(GradientInputs inputs, void* grad_x, ParameterGradients gradients,
                const Executor* executor) const {
    ParallelFor(executor, chunks_, 1, [&](size_t begin, size_t end) HWY_ATTR {
      for (size_t chunk = begin; chunk < end; ++chunk) {
        const SumArrays totals = ZeroSumsAt(workspace_ + chunk * 2 * width_, width_);
        ForEachBand(ChunkStart(chunk, chunks_, rows_), ChunkStart(chunk + 1, chunks_, rows_),
                    [&](Band band) HWY_ATTR { BackwardBand(band, inputs, grad_x, totals); });
      }
    });
    StoreGradients<T>(Total(workspace_, width_, chunks_, 2 * width_), width_, gradients);
  }

 private:
  struct Band {
    size_t first;
    size_t rows;
  };

  template <class Visit>
  void ForEachBand(size_t begin, size_t end, const Visit& visit) const {
    for (; begin < end; begin += band_rows_) visit(Band{begin, std::min(band_rows_, end - begin)});
  }

  // Calls visit(tile, its first column).
  template <class Visit>
  void ForEachTile(Band band, const Visit& visit) const {
    for (size_t column = 0; column < width_; column += kTileElements<T>) {
      const size_t columns = std::min(kTileElements<T>, width_ - column);
      visit(Tile{band.first * width_ + column, band.rows, columns, width_}, column);
    }
  }

  // A band of one tile is still in the buffers for its second pass.
  bool KeepsItsTile() const { return width_ <= kTileElements<T>; }

  static const T* From(const T* array, size_t column) {
    return array != nullptr ? array + column : nullptr;
  }

  void Prepare(Band band, LineCoefficients<T>& lines) const {
    for (size_t r = 0; r < band.rows; ++r) {
      lines.mean[r] = arrays_.Mean(band.first + r);
      lines.scale[r] = arrays_.InverseDeviation(band.first + r);
    }
  }

  void Standardize(const Tile& tile, const T* x, const LineCoefficients<T>& lines,
                   T* standard) const {
    ByRow::Normalize(tile, x, lines.mean.data(), lines.scale.data(), nullptr, standard);
  }

  void Weigh(const Tile& tile, size_t column, const T* standard, T* z) const {
    ByColumn::Normalize(tile, standard, nullptr, From(arrays_.weight, column),
                        From(arrays_.bias, column), z);
  }

  void ForwardBand(Band band, const void* x, void* out) const {
    LineCoefficients<T> lines;
    std::array<double, 2 * kMostLines> memory;
    Buffer<T> buffer;
    const SumArrays sums = ZeroSumsAt(memory.data(), band.rows);
    for (size_t r = 0; r < band.rows; ++r)
      lines.mean[r] = stage_.Element(x, (band.first + r) * width_);
    const T* values = nullptr;
    ForEachTile(band, [&](const Tile& tile, size_t) HWY_ATTR {
      values = stage_.Read(x, tile, buffer.data());
      ByRow::AddMoments(tile, values, lines.mean.data(), sums);
    });
    for (size_t r = 0; r < band.rows; ++r)
      arrays_.SetStatistics(band.first + r, lines.mean[r], sums.At(r), width_);

    Prepare(band, lines);
    ForEachTile(band, [&](const Tile& tile, size_t column) HWY_ATTR {
      if (!KeepsItsTile()) values = stage_.Read(x, tile, buffer.data());
      Standardize(tile, values, lines, buffer.data());
      Weigh(tile, column, buffer.data(), buffer.data());
      T* y = stage_.Open(out, tile, buffer.data());
      activator_.Forward(buffer.data(), y, tile.Size());
      stage_.Close(out, tile, y);
    });
  }

  void BackwardBand(Band band, GradientInputs inputs, void* grad_x, SumArrays totals) const {
    LineCoefficients<T> lines;
    Prepare(band, lines);
    Buffer<T> x_buffer;
    Buffer<T> grad_buffer;
    Buffer<T> standard;
    Buffer<T> dz;
    const T* x = nullptr;
    // Leaves w dz in dz.
    const auto differentiate = [&](const Tile& tile, size_t column, bool first_pass) HWY_ATTR {
      x = stage_.Read(inputs.x, tile, x_buffer.data());
      Standardize(tile, x, lines, standard.data());
      Weigh(tile, column, standard.data(), dz.data());
      activator_.Backward(stage_.Read(inputs.grad, tile, grad_buffer.data()), dz.data(), dz.data(),
                          tile.Size());
      if (first_pass) {
        ByColumn::AddGradientSums(tile, dz.data(), standard.data(), nullptr,
                                  {totals.plain + column, totals.weighted + column});
      }
      ByColumn::Normalize(tile, dz.data(), nullptr, From(arrays_.weight, column), nullptr,
                          dz.data());
    };

    std::array<double, 2 * kMostLines> memory;
    const SumArrays sums = ZeroSumsAt(memory.data(), band.rows);
    ForEachTile(band, [&](const Tile& tile, size_t column) HWY_ATTR {
      differentiate(tile, column, true);
      ByRow::AddGradientSums(tile, dz.data(), standard.data(), nullptr, sums);
    });
    for (size_t r = 0; r < band.rows; ++r) {
      lines.Set(
          r, FeedbackOf<T>(lines.scale[r], sums.plain[r], sums.weighted[r], PerValue<T>(width_)));
    }

    ForEachTile(band, [&](const Tile& tile, size_t column) HWY_ATTR {
      if (!KeepsItsTile()) differentiate(tile, column, false);
      T* dx = stage_.Open(grad_x, tile, dz.data());
      ByRow::Differentiate(tile, dz.data(), x, lines.mean.data(), lines.scale.data(),
                           lines.Feedbacks(), dx);
      stage_.Close(grad_x, tile, dx);
    });
  }

  NormArrays<T> arrays_;
  Stage<T> stage_;
  Activator<T> activator_;
  double* workspace_;
  size_t rows_;
  size_t width_;
  size_t band_rows_;
  size_t chunks_;
};

}  // namespace siluet::SILUET_TARGET

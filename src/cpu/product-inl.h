// The matrix product. A panel of the right factor is copied into the order in which it is read;
// strips of rows then run down it, with their sums in registers.

namespace siluet::SILUET_TARGET {

class Multiplier {
  using D = hn::ScalableTag<float>;
  using V = hn::Vec<D>;

  static constexpr size_t kLanes = hn::MaxLanes(D());
  static constexpr size_t kVectors = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : 4;  // by registers
  static constexpr size_t kStripColumns = kVectors * kLanes;
  static constexpr size_t kMostDepth = 288;
  static constexpr size_t kMostLines = 64;

 public:
  explicit Multiplier(const cpu::Product& product) : product_(product) {}

  // At most kBlockColumns columns.
  void Run(cpu::Range rows, cpu::Range columns, cpu::Epilogue epilogue) {
    for (; product_.depth > kMostDepth && rows.Size() > cpu::kBandRows;
         rows.begin += cpu::kBandRows) {
      RunSlices({rows.begin, rows.begin + cpu::kBandRows}, columns, epilogue);
    }
    RunSlices(rows, columns, epilogue);
  }

 private:
  // Between slices of the depth, the sums wait in a buffer that has room for one band.
  void RunSlices(cpu::Range rows, cpu::Range columns, cpu::Epilogue epilogue) {
    const size_t stride = hwy::RoundUpTo(columns.Size(), kLanes);
    alignas(64) std::array<float, cpu::kBlockColumns> bias{};
    if (product_.bias != nullptr)
      std::copy_n(product_.bias + columns.begin, columns.Size(), bias.data());

    const size_t lines = product_.upcoming.size() / cpu::kLine;
    next_line_ = lines * columns.begin / product_.columns;
    lines_per_strip_ = std::min(
        lines * columns.Size() / product_.columns * cpu::kStripRows / rows.Size(), kMostLines);

    const size_t slices = std::max<size_t>(DivideRoundingUp(product_.depth, kMostDepth), 1);
    for (size_t slice = 0; slice < slices; ++slice) {
      const cpu::Range depth{product_.depth * slice / slices,
                             product_.depth * (slice + 1) / slices};
      Pack(depth, columns);
      for (size_t row = rows.begin; row < rows.end; row += cpu::kBlockRows) {
        float* sums = sums_.data() + (slices > 1 ? (row - rows.begin) * stride : 0);
        const cpu::Block block{
            {row, std::min(row + cpu::kBlockRows, rows.end)}, columns, {sums, stride}};
        Accumulate(block, depth, slice == 0 ? cpu::Rows<float>{bias.data(), 0} : block.sums);
        if (slice + 1 == slices) epilogue(block);
      }
    }
  }

  float* PanelAt(size_t column) {
    return &panel_[column / kStripColumns * kStripColumns * kMostDepth + column % kStripColumns];
  }

  void Pack(cpu::Range depth, cpu::Range columns) {
    const cpu::Factor right = product_.right;
    const float* corner =
        right.data + depth.begin * right.row_stride + columns.begin * right.column_stride;
    if (right.column_stride == 1) {
      for (size_t k = 0; k < depth.Size(); ++k) {
        ForEachSpot<float>(0, columns.Size(), [&](Spot<float> spot) SILUET_LAMBDA {
          hn::Store(spot.Load(corner + k * right.row_stride), D(),
                    PanelAt(spot.index) + k * kStripColumns);
        });
      }
      return;
    }
    for (size_t column = 0; column < columns.Size(); column += kLanes) {
      ForEachSpot<float>(0, depth.Size(), [&](Spot<float> spot) SILUET_LAMBDA {
        std::array<V, kLanes> square;
        SILUET_UNROLL
        for (size_t i = 0; i < kLanes; ++i) {
          const bool exists = column + i < columns.Size();
          square[i] =
              exists ? spot.Load(corner + (column + i) * right.column_stride) : hn::Zero(D());
        }
        Transpose(square);
        SILUET_UNROLL
        for (size_t i = 0; i < kLanes; ++i) {
          hn::Store(square[i], D(), PanelAt(column) + (spot.index + i) * kStripColumns);
        }
      });
    }
  }

  // By log₂ n perfect shuffles.
  template <size_t kRounds = std::countr_zero(kLanes)>
  static SILUET_INLINE void Transpose(std::array<V, kLanes>& square) {
    if constexpr (kRounds > 0) {
      const std::array<V, kLanes> before = square;
      SILUET_UNROLL
      for (size_t i = 0; i < kLanes / 2; ++i) {
        square[2 * i] = hn::InterleaveWholeLower(D(), before[i], before[i + kLanes / 2]);
        square[2 * i + 1] = hn::InterleaveWholeUpper(D(), before[i], before[i + kLanes / 2]);
      }
      Transpose<kRounds - 1>(square);
    }
  }

  void Accumulate(const cpu::Block& block, cpu::Range depth, cpu::Rows<float> start) {
    static constexpr auto kStrips = []<size_t... kShape>(std::index_sequence<kShape...>) {
      return std::array{&Strip<kShape / kVectors + 1, kShape % kVectors + 1>...};
    }(std::make_index_sequence<cpu::kStripRows * kVectors>());

    const cpu::Factor left = product_.left;
    for (size_t column = 0; column < block.sums.stride; column += kStripColumns) {
      const size_t vectors = std::min(kVectors, (block.sums.stride - column) / kLanes);
      for (size_t row = 0; row < block.rows.Size(); row += cpu::kStripRows) {
        const size_t rows = std::min(cpu::kStripRows, block.rows.Size() - row);
        const size_t corner =
            (block.rows.begin + row) * left.row_stride + depth.begin * left.column_stride;
        if (column == 0)
          Fetch({block.rows.begin + row, block.rows.begin + row + rows}, block.columns);
        if (product_.lookahead != nullptr)
          product_.lookahead->Advance(rows * vectors * depth.Size());
        kStrips[(rows - 1) * kVectors + vectors - 1](
            left, corner, PanelAt(column), depth.Size(), {start.At(row, column), start.stride},
            {block.sums.At(row, column), block.sums.stride});
      }
    }
  }

  void Fetch(cpu::Range rows, cpu::Range columns) {
    for (size_t row = rows.begin; product_.destination.data != nullptr && row < rows.end; ++row) {
      for (size_t column = columns.begin; column < columns.end; column += cpu::kLine) {
        PrefetchToWrite(product_.destination.At(row, column));
      }
    }
    for (size_t i = 0; i < lines_per_strip_; ++i) {
      Prefetch(Address(product_.upcoming.data(), next_line_++ * cpu::kLine * sizeof(float)));
    }
  }

  template <size_t kHeight, size_t kWidth>
  static void Strip(const cpu::Factor& left, size_t corner, const float* panel, size_t depth,
                    cpu::Rows<float> start, cpu::Rows<float> out) {
    std::array<V, kHeight * kWidth> sums;
    HWY_UNROLL(24)
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] = hn::Load(D(), start.At(i / kWidth, i % kWidth * kLanes));

    const float* column = left.data + corner;
    HWY_UNROLL(2)
    for (size_t k = 0; k < depth; ++k, column += left.column_stride, panel += kStripColumns) {
      std::array<V, kWidth> right;
      SILUET_UNROLL
      for (size_t v = 0; v < kWidth; ++v) right[v] = hn::Load(D(), panel + v * kLanes);
      SILUET_UNROLL
      for (size_t row = 0; row < kHeight; ++row) {
        const V factor = hn::Set(D(), column[row * left.row_stride]);
        SILUET_UNROLL
        for (size_t v = 0; v < kWidth; ++v) {
          sums[row * kWidth + v] = MulAdd(factor, right[v], sums[row * kWidth + v]);
        }
      }
    }
    HWY_UNROLL(24)
    for (size_t i = 0; i < sums.size(); ++i)
      hn::Store(sums[i], D(), out.At(i / kWidth, i % kWidth * kLanes));
  }

  alignas(64) std::array<float, kMostDepth * cpu::kBlockColumns> panel_;
  alignas(64) std::array<float, cpu::kBandRows * cpu::kBlockColumns> sums_;
  const cpu::Product& product_;
  size_t next_line_ = 0;  // of what is upcoming
  size_t lines_per_strip_ = 0;
};

}  // namespace siluet::SILUET_TARGET

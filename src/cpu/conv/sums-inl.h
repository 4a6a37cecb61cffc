// Sums by channel, in parts that each belong to one task at a time.

namespace siluet::SILUET_TARGET {

// A row of doubles for each part. A task clears its own before it adds to them.
class PartialSums {
 public:
  PartialSums(cpu::Arena& arena, size_t parts, size_t channels)
      : rows_{arena.Take<double>(parts * PaddedWidth(channels)), PaddedWidth(channels)} {}

  double* At(size_t part, size_t channel) const { return rows_.At(part, channel); }

  void Clear(size_t part, Range channels) const {
    std::fill_n(At(part, channels.begin), PaddedWidth(channels.Size()), 0);
  }

  static SILUET_INLINE void Add(Floats terms, double* sums) {
    const hn::ScalableTag<double> d;
    for (const auto half : AsDoubles(terms)) {
      hn::Store(hn::Add(hn::Load(d, sums), half), d, sums);
      sums += hn::Lanes(d);
    }
  }

  // Adds the later of those parts to the first, in order, and returns its row.
  const double* Total(Range parts) const {
    double* total = At(parts.begin, 0);
    for (size_t part = parts.begin + 1; part < parts.end; ++part) {
      const double* terms = At(part, 0);
      for (size_t channel = 0; channel < rows_.stride; ++channel) total[channel] += terms[channel];
    }
    return total;
  }

 private:
  Rows<double> rows_;
};

// Sums for each image, with a part for each of its bands.
class ImageSums {
 public:
  ImageSums(cpu::Arena& arena, size_t batch, size_t channels, const cpu::Partition& partition)
      : batch_(batch),
        channels_(channels),
        bands_(partition.Bands()),
        sums_(arena, batch * bands_, channels) {}

  double* At(const cpu::Task& task, size_t image, size_t channel) const {
    return sums_.At(image * bands_ + task.band, channel);
  }

  void Clear(const cpu::Task& task) const {
    for (size_t image = task.images.begin; image < task.images.end; ++image) {
      sums_.Clear(image * bands_ + task.band, task.channels);
    }
  }

  void Store(float* out, double factor) const {
    for (size_t image = 0; image < batch_; ++image) {
      const double* total = sums_.Total({image * bands_, (image + 1) * bands_});
      for (size_t c = 0; c < channels_; ++c) *out++ = static_cast<float>(total[c] * factor);
    }
  }

 private:
  size_t batch_;
  size_t channels_;
  size_t bands_;
  PartialSums sums_;
};

inline void AddColumnSums(Rows<const float> values, size_t rows, size_t channels, double* sums) {
  ForEachColumn(channels, [=](Column column) SILUET_LAMBDA {
    RunningSum<Floats> sum;
    for (size_t row = 0; row < rows; ++row) sum.Take(column.Load(values.At(row)));
    PartialSums::Add(sum.Total(), sums + column.index);
  });
}

// A kernel's gradient, with a part in float32 for each chunk.
class KernelGradient {
 public:
  // Where element (row, column) of a part goes in the result.
  struct Layout {
    size_t rows;
    size_t columns;
    size_t row_stride;
    size_t column_stride;
  };

  KernelGradient(cpu::Arena& arena, Layout layout, size_t chunks)
      : layout_(layout),
        chunks_(chunks),
        parts_{arena.Take<float>(chunks * layout.rows * PaddedWidth(layout.columns)),
               PaddedWidth(layout.columns)} {}

  Rows<float> Part(size_t chunk) const { return parts_.From(chunk * layout_.rows); }

  void Store(float* out, const Executor* executor) const {
    const size_t grain = DivideRoundingUp(kChunkElements, chunks_ * parts_.stride);
    ParallelFor(executor, layout_.rows, grain, [&](size_t begin, size_t end) HWY_ATTR {
      for (size_t row = begin; row < end; ++row) StoreRow(row, out + row * layout_.row_stride);
    });
  }

 private:
  void StoreRow(size_t row, float* out) const {
    const bool is_dense = layout_.column_stride == 1;
    float* totals = is_dense ? out : parts_.At(row);
    ForEachColumn(layout_.columns, [&](Column column) SILUET_LAMBDA {
      Floats total = column.Load(parts_.At(row));
      for (size_t chunk = 1; chunk < chunks_; ++chunk)
        total = Add(total, column.Load(Part(chunk).At(row)));
      column.Store(total, totals);
    });
    for (size_t c = 0; !is_dense && c < layout_.columns; ++c)
      out[c * layout_.column_stride] = totals[c];
  }

  Layout layout_;
  size_t chunks_;
  Rows<float> parts_;
};

}  // namespace siluet::SILUET_TARGET

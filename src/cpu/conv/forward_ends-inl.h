// What surrounds every convolution in the forward pass: how it gets its input, and what becomes of
// its result.

namespace siluet::SILUET_TARGET {

// x, through the stage before the convolution.
class Input {
 public:
  Input(cpu::Arena& arena, const ConvOperands& conv)
      : x_(conv.dtype, conv.x),
        stage_(arena, conv.before, conv.dtype, conv.channels, conv.InPixels()) {}

  void Prepare() const { stage_.Prepare(); }
  const Images& X() const { return x_; }
  const ConvStage& Stage() const { return stage_; }

  void Load(Worker& worker, const Patch& patch, Rows<float> values) const {
    stage_.Load(worker, x_, patch, values);
  }

  // Like Load, but with no copy if nothing is to be done. The result may then have no padding.
  Rows<const float> View(Worker& worker, const Patch& patch, Rows<float> buffer) const {
    if (stage_.IsEmpty()) return x_.Read(patch, buffer);
    Load(worker, patch, buffer);
    return buffer.Const();
  }

  void Announce(const Patch& patch, cpu::Lookahead& lookahead) const {
    x_.Announce(patch, lookahead);
    stage_.Announce(patch, lookahead);
  }

 private:
  Images x_;
  ConvStage stage_;
};

// Takes the convolution's sums through the stage after it, stores them, and measures them.
class Output {
 public:
  Output(cpu::Arena& arena, const ConvOperands& conv, const cpu::Partition& partition)
      : conv_(conv),
        partition_(partition),
        out_(conv.dtype, conv.results.out, conv.out_channels),
        stage_(arena, conv.after, conv.dtype, conv.out_channels, conv.OutPixels()),
        centres_{arena.Take<float>(partition.Chunks() * PaddedWidth(conv.out_channels)),
                 PaddedWidth(conv.out_channels)},
        plain_(arena, partition.Chunks(), conv.out_channels),
        squares_(arena, partition.Chunks(), conv.out_channels),
        pooled_(arena, conv.batch, conv.out_channels, partition) {}

  void Prepare() const { stage_.Prepare(); }

  void Begin(const cpu::Task& task) const {
    if (Pools()) pooled_.Clear(task);
    if (!Measures()) return;
    plain_.Clear(task.chunk, task.channels);
    squares_.Clear(task.chunk, task.channels);
  }

  // A task must give each channel's pixels in order. The rows are overwritten.
  void Store(Worker& worker, const Patch& patch, Rows<float> values) const {
    stage_.ApplyInPlace(worker, patch, values);
    out_.Write(patch, values.Const());
    if (!Measures() && !Pools()) return;
    if (out_ && conv_.dtype != SILUET_FLOAT32) out_.Read(patch, values);  // as it was rounded
    if (Measures()) Measure(worker, patch, values);
    if (!Pools()) return;
    stage_.ForEachPiece(patch, values, [&](const Patch& piece, size_t row, size_t image) HWY_ATTR {
      AddColumnSums(values.From(row).Const(), piece.pixels.Size(), piece.channels.Size(),
                    pooled_.At(worker.task, image, piece.channels.begin));
    });
  }

  void Announce(const Patch& patch, cpu::Lookahead& lookahead) const {
    out_.Announce(patch, lookahead, cpu::Use::kWrite);
    stage_.Announce(patch, lookahead);
  }

  void Finish() const {
    if (Pools()) pooled_.Store(conv_.results.pooled, 1 / static_cast<double>(conv_.OutPixels()));
    if (Measures()) StoreStatistics();
  }

 private:
  bool Measures() const { return conv_.results.mean != nullptr; }
  bool Pools() const { return conv_.results.pooled != nullptr; }

  // Each chunk sums about its own first pixel, so that a large mean does not cancel the variance.
  void Measure(Worker& worker, const Patch& patch, Rows<float> values) const {
    const cpu::Task& task = worker.task;
    const size_t first = patch.channels.begin;
    const size_t width = cpu::RoundUp(patch.channels.Size(), kFloatLanes);
    float* centres = centres_.At(task.chunk, first);
    if (patch.pixels.begin == partition_.PixelsOf(task).begin)
      std::copy_n(values.data, width, centres);
    const Tile tile{0, patch.pixels.Size(), values.stride, values.stride, 0};
    const SumArrays sums{plain_.At(task.chunk, first), squares_.At(task.chunk, first)};
    worker.ForEachColumn(patch, 8, [&](Column column) SILUET_LAMBDA {
      const Line<float, Axis::kColumns> line(tile, Padded(column));
      Passes<float, Axis::kColumns>::AddMomentsOf(line, values.data, centres, sums);
    });
  }

  void StoreStatistics() const {
    const size_t channels = conv_.out_channels;
    const float* centres = centres_.data;
    double* plain = plain_.At(0, 0);
    double* squares = squares_.At(0, 0);
    for (size_t chunk = 1; chunk < partition_.Chunks(); ++chunk) {
      const auto count = static_cast<double>(partition_.PixelsOf(partition_.ChunkAt(chunk)).Size());
      for (size_t c = 0; c < channels; ++c) {
        // The chunk's sums move to the first chunk's centre.
        const double shift = double{*centres_.At(chunk, c)} - centres[c];
        const double own = *plain_.At(chunk, c);
        plain[c] += own + count * shift;
        squares[c] += *squares_.At(chunk, c) + shift * (2 * own + count * shift);
      }
    }
    NormOperands norm{};
    norm.mean = conv_.results.mean;
    norm.variance = conv_.results.variance;
    const NormArrays<float> statistics(norm);
    for (size_t c = 0; c < channels; ++c) {
      statistics.SetStatistics(c, centres[c], {plain[c], squares[c]},
                               conv_.batch * conv_.OutPixels());
    }
  }

  const ConvOperands& conv_;
  const cpu::Partition& partition_;
  Images out_;
  ConvStage stage_;
  Rows<float> centres_;
  PartialSums plain_;
  PartialSums squares_;
  ImageSums pooled_;
};

}  // namespace siluet::SILUET_TARGET

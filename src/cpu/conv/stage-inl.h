// A siluet_conv_stage on patches: BatchNorm, the activation, a gate and a residual.

namespace siluet::SILUET_TARGET {

class ConvStage {
 public:
  // `stage` may be null.
  ConvStage(cpu::Arena& arena, const siluet_conv_stage* stage, siluet_dtype dtype, size_t channels,
            size_t image_pixels)
      : stage_(StageOrNone(stage)),
        channels_(channels),
        image_pixels_(image_pixels),
        residual_(dtype, stage_.residual, channels, stage_.residual_stride),
        mean_(arena.Take<float>(PaddedWidth(channels))),
        scale_(arena.Take<float>(PaddedWidth(channels))),
        bias_(arena.Take<float>(PaddedWidth(channels))) {}

  // Fills in the coefficients, before any task runs.
  void Prepare() const {
    const auto eps = Splat<Floats>(static_cast<float>(stage_.eps));
    const auto one = Splat<Floats>(1);
    ForEachColumn(channels_, [&](Column column) SILUET_LAMBDA {
      const auto load = [=](const float* array, double otherwise) SILUET_LAMBDA {
        return array != nullptr ? column.Load(array) : Splat<Floats>(otherwise);
      };
      const Floats inverse_deviation =
          stage_.variance != nullptr ? Div(one, Sqrt(Add(column.Load(stage_.variance), eps))) : one;
      Padded(column).Store(load(stage_.mean, 0), mean_);
      Padded(column).Store(Mul(inverse_deviation, load(stage_.weight, 1)), scale_);
      Padded(column).Store(load(stage_.bias, 0), bias_);
    });
  }

  const siluet_conv_stage& Settings() const { return stage_; }
  const float* Means() const { return mean_; }
  const float* Scales() const { return scale_; }
  const float* Gates(size_t image) const { return stage_.gate + image * channels_; }

  bool Normalizes() const {
    return stage_.mean != nullptr || stage_.variance != nullptr || stage_.weight != nullptr ||
           stage_.bias != nullptr;
  }
  bool Activates() const { return stage_.activation != SILUET_IDENTITY; }
  bool AddsFirst() const { return residual_ && stage_.residual_first; }
  bool AddsLast() const { return residual_ && !stage_.residual_first; }
  bool Gated() const { return stage_.gate != nullptr; }
  bool IsEmpty() const { return !(Normalizes() || Activates() || Gated() || residual_); }

  void Announce(const Patch& patch, cpu::Lookahead& lookahead) const {
    residual_.Announce(patch, lookahead);
  }

  // The whole stage, from memory into scratch rows.
  void Load(Worker& worker, const Images& x, const Patch& patch, Rows<float> values) const {
    ForEachPiece(patch, values, [&](const Patch& piece, size_t row, size_t image) HWY_ATTR {
      const Rows<float> rows = values.From(row);
      Apply(worker, piece, image, x.Read(piece, rows), rows);
    });
  }

  // The whole stage, on scratch rows.
  void ApplyInPlace(Worker& worker, const Patch& patch, Rows<float> values) const {
    if (IsEmpty()) return;
    ForEachPiece(patch, values, [&](const Patch& piece, size_t row, size_t image) HWY_ATTR {
      Apply(worker, piece, image, values.From(row).Const(), values.From(row));
    });
  }

  // Backward needs the activation's values before the gate, and its slopes. Those have the values'
  // stride, and are left alone if there is no activation.
  void LoadUngated(Worker& worker, const Images& x, const Patch& patch, Rows<float> values,
                   float* slopes) const {
    ForEachPiece(patch, values, [&](const Patch& piece, size_t row, size_t) HWY_ATTR {
      const Rows<float> rows = values.From(row);
      Activate(worker, piece, x.Read(piece, rows), rows, slopes + row * values.stride);
    });
  }

  // The rest of the stage, after LoadUngated.
  void Complete(Worker& worker, const Patch& patch, Rows<float> values) const {
    if (!Gated() && !AddsLast()) return;
    ForEachPiece(patch, values, [&](const Patch& piece, size_t row, size_t image) HWY_ATTR {
      GateAndAdd(worker, piece, image, values.From(row).Const(), values.From(row));
    });
  }

  template <class Visit>
  void ForEachPiece(const Patch& patch, Rows<float> rows, const Visit& visit) const {
    cpu::ForEachPiece(patch, image_pixels_, Worker::PiecePixels(rows.stride), visit);
  }

 private:
  void Apply(Worker& worker, const Patch& piece, size_t image, Rows<const float> source,
             Rows<float> values) const {
    const bool has_second_half = Gated() || AddsLast();
    if (Normalizes() || Activates() || AddsFirst() || !has_second_half) {
      Activate(worker, piece, source, values, nullptr);
      source = values.Const();
    }
    if (has_second_half) GateAndAdd(worker, piece, image, source, values);
  }

  void Activate(Worker& worker, const Patch& piece, Rows<const float> source, Rows<float> values,
                float* slopes) const {
    const size_t pixels = piece.pixels.Size();
    if (Normalizes()) {
      const size_t first = piece.channels.begin;
      Map(worker, piece, source, values, [=, this](Column column) SILUET_LAMBDA {
        const Floats mean = Padded(column).Load(mean_ + first);
        const Floats scale = Padded(column).Load(scale_ + first);
        const Floats bias = Padded(column).Load(bias_ + first);
        return [=](Floats v, size_t) SILUET_LAMBDA { return Normalized(v, mean, scale, bias); };
      });
    } else if (source.data != values.data) {
      Map(worker, piece, source, values,
          [](Column) SILUET_LAMBDA { return [](Floats v, size_t) SILUET_LAMBDA { return v; }; });
    }
    if (AddsFirst()) AddResidual(worker, piece, values.Const(), values);
    if (!Activates()) return;

    // The kernel runs over the padding too, where a stray huge value would slow it down.
    for (size_t c = cpu::RoundUp(piece.channels.Size(), kFloatLanes); c < values.stride;
         c += kFloatLanes) {
      for (size_t row = 0; row < pixels; ++row)
        Column{c, kFloatLanes}.Store(Splat<Floats>(0), values.At(row));
    }
    const cpu::Kernel kernel =
        slopes != nullptr ? FindValueAndSlopeKernel(stage_.activation)
                          : FindKernel(stage_.activation, SILUET_FLOAT32, Direction::kForward);
    const Operands operands{
        .parameter = stage_.parameter, .x = values.data, .out = values.data, .slope = slopes};
    constexpr size_t kRun = 24 * kFloatLanes;  // so that prefetches come in short bursts
    for (size_t begin = 0, end = pixels * values.stride; begin < end; begin += kRun) {
      const size_t count = std::min(kRun, end - begin);
      worker.lookahead.Advance(count / kFloatLanes * (slopes != nullptr ? 20 : 14));
      kernel(operands, begin, begin + count);
    }
  }

  void GateAndAdd(Worker& worker, const Patch& piece, size_t image, Rows<const float> source,
                  Rows<float> values) const {
    if (Gated()) {
      const float* gates = Gates(image) + piece.channels.begin;
      Map(worker, piece, source, values, [=](Column column) SILUET_LAMBDA {
        return [gate = column.Load(gates)](Floats v, size_t) SILUET_LAMBDA { return Mul(v, gate); };
      });
      source = values.Const();
    }
    if (AddsLast()) AddResidual(worker, piece, source, values);
  }

  void AddResidual(Worker& worker, const Patch& piece, Rows<const float> source,
                   Rows<float> values) const {
    const Rows<const float> residual = residual_.Read(piece, {worker.spare[0], values.stride});
    Map(worker, piece, source, values, [=](Column column) SILUET_LAMBDA {
      return [=](Floats v, size_t row)
                 SILUET_LAMBDA { return Add(v, column.Load(residual.At(row))); };
    });
  }

  // values = function(source, row), with a function for each column, which keeps that column's
  // coefficients in registers.
  template <class FunctionOf>
  static SILUET_INLINE void Map(Worker& worker, const Patch& piece, Rows<const float> source,
                                Rows<float> values, const FunctionOf& function_of) {
    const size_t pixels = piece.pixels.Size();
    worker.ForEachColumn(piece, 3, [&](Column column) SILUET_LAMBDA {
      const auto function = function_of(column);
      HWY_UNROLL(4)
      for (size_t row = 0; row < pixels; ++row) {
        Padded(column).Store(function(column.Load(source.At(row)), row), values.At(row));
      }
    });
  }

  siluet_conv_stage stage_;
  size_t channels_;
  size_t image_pixels_;
  Images residual_;
  float* mean_;
  float* scale_;
  float* bias_;
};

}  // namespace siluet::SILUET_TARGET

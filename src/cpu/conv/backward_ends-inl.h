// What surrounds every convolution in the backward pass: the mirror of forward_ends-inl.h.

namespace siluet::SILUET_TARGET {

// The whole gradient of the result: what is given for it, and what comes back through its
// statistics and its pooled means.
class OutputGradient {
 public:
  explicit OutputGradient(const ConvOperands& conv)
      : conv_(conv),
        grad_(conv.dtype, conv.given.out, conv.out_channels, conv.given.out_stride),
        out_(conv.dtype, conv.given.variance != nullptr ? conv.results.out : nullptr,
             conv.out_channels) {}

  void Load(Worker& worker, const Patch& patch, Rows<float> rows) const {
    const size_t width = PaddedWidth(patch.channels.Size());
    cpu::ForEachPiece(patch, conv_.OutPixels(), Worker::PiecePixels(width),
                      [&](const Patch& piece, size_t row, size_t image) HWY_ATTR {
                        LoadPiece(worker, piece, image, {worker.spare[0], width}, rows.From(row));
                      });
  }

  void Announce(const Patch& patch, cpu::Lookahead& lookahead) const {
    grad_.Announce(patch, lookahead);
    out_.Announce(patch, lookahead);
  }

 private:
  void LoadPiece(Worker& worker, const Patch& piece, size_t image, Rows<float> buffer,
                 Rows<float> rows) const {
    const siluet_conv_result_gradients& given = conv_.given;
    const size_t pixels = piece.pixels.Size();
    const size_t first = piece.channels.begin;
    const Rows<const float> grad = grad_ ? grad_.Read(piece, rows) : Rows<const float>{};
    const Rows<const float> out = out_ ? out_.Read(piece, buffer) : Rows<const float>{};
    const auto per_pixel = PerValue<float>(conv_.OutPixels());
    const auto per_value = PerValue<float>(conv_.batch * conv_.OutPixels());

    worker.ForEachColumn(piece, 4, [&](Column column) SILUET_LAMBDA {
      const auto scaled = [=](const float* array, size_t at, float factor) SILUET_LAMBDA {
        return array != nullptr ? Mul(column.Load(array + at), Splat<Floats>(factor))
                                : Splat<Floats>(0);
      };
      const Floats offset =
          Add(scaled(given.mean, first, per_value),
              scaled(given.pooled, image * conv_.out_channels + first, per_pixel));
      const auto fill = [=](const auto& feedback) SILUET_LAMBDA {
        HWY_UNROLL(2)
        for (size_t row = 0; row < pixels; ++row) {
          const Floats own = grad.data != nullptr ? column.Load(grad.At(row)) : Splat<Floats>(0);
          Padded(column).Store(Add(own, feedback(row)), rows.At(row));
        }
      };
      if (out.data == nullptr) return fill([=](size_t) SILUET_LAMBDA { return offset; });
      const Floats mean = column.Load(conv_.results.mean + first);
      const Floats slope = scaled(given.variance, first, 2 * per_value);
      fill([=](size_t row)
               SILUET_LAMBDA { return Normalized(column.Load(out.At(row)), mean, slope, offset); });
    });
  }

  const ConvOperands& conv_;
  Images grad_;
  Images out_;
};

// Takes the gradient of the convolution's input back through the stage before it, and stores it.
class InputGradients {
 public:
  // A patch of Input::Stage().LoadUngated's results.
  struct Activated {
    Rows<const float> values;
    const float* slopes;

    Activated From(size_t row, size_t column = 0) const {
      return {values.From(row, column), slopes + row * values.stride + column};
    }
  };

  InputGradients(cpu::Arena& arena, const ConvOperands& conv, const cpu::Partition& partition,
                 const Input& input)
      : conv_(conv),
        wanted_(conv.wanted),
        input_(input),
        stage_(input.Stage()),
        chunks_(partition.Chunks()),
        grad_x_(conv.dtype, conv.x, wanted_.x),
        grad_residual_(conv.dtype, wanted_.before_residual, conv.channels),
        plain_(arena, chunks_, conv.channels),
        weighted_(arena, chunks_, conv.channels),
        gates_(arena, conv.batch, conv.channels, partition) {}

  bool AreWanted() const {
    return grad_x_ || grad_residual_ || conv_.WantsNormGradients() || SumsForGate();
  }

  void Begin(const cpu::Task& task) const {
    if (SumsForGate()) gates_.Clear(task);
    plain_.Clear(task.chunk, task.channels);
    weighted_.Clear(task.chunk, task.channels);
  }

  // The rows of `gradient` are overwritten.
  void Store(Worker& worker, const Patch& patch, Rows<float> gradient, Activated activated) const {
    if (stage_.AddsLast()) grad_residual_.Write(patch, gradient.Const());
    if (stage_.IsEmpty() && !wanted_.add_to_x) return grad_x_.Write(patch, gradient.Const());
    stage_.ForEachPiece(patch, gradient,
                        [&](const Patch& piece, size_t row, size_t image) HWY_ATTR {
                          StorePiece(worker, piece, image, gradient.From(row), activated.From(row));
                        });
  }

  void Announce(const Patch& patch, cpu::Lookahead& lookahead) const {
    grad_x_.Announce(patch, lookahead, cpu::Use::kWrite);
    grad_residual_.Announce(patch, lookahead, cpu::Use::kWrite);
  }

  void Finish() const {
    if (SumsForGate()) gates_.Store(wanted_.before_gate, 1);
    if (!conv_.WantsNormGradients()) return;
    const double* plain = plain_.Total({0, chunks_});
    const double* weighted = weighted_.Total({0, chunks_});
    const StageArrays arrays{stage_.Settings()};
    for (size_t c = 0; c < conv_.channels; ++c) {
      arrays.SetGradients(c, {plain[c], weighted[c]}, wanted_);
    }
  }

 private:
  bool SumsForGate() const { return wanted_.before_gate != nullptr; }

  void StorePiece(Worker& worker, const Patch& piece, size_t image, Rows<float> gradient,
                  Activated activated) const {
    if (stage_.Gated()) ThroughGate(worker, piece, image, gradient, activated.values);

    const Rows<float> buffer{worker.spare[0], gradient.stride};
    const Rows<const float> x = input_.X().Read(piece, {worker.spare[1], gradient.stride});
    const Rows<float> grad_x = grad_x_.Open(piece, buffer);
    if (wanted_.add_to_x) grad_x_.Read(piece, buffer);
    if (stage_.Activates()) {
      ThroughNorm<true>(worker, piece, gradient, activated, x, grad_x);
    } else {
      ThroughNorm<false>(worker, piece, gradient, activated, x, grad_x);
    }
    grad_x_.Write(piece, grad_x.Const());
    if (stage_.AddsFirst()) grad_residual_.Write(piece, gradient.Const());
  }

  void ThroughGate(Worker& worker, const Patch& piece, size_t image, Rows<float> gradient,
                   Rows<const float> values) const {
    const size_t pixels = piece.pixels.Size();
    const float* gates = stage_.Gates(image) + piece.channels.begin;
    double* sums = SumsForGate() ? gates_.At(worker.task, image, piece.channels.begin) : nullptr;
    worker.ForEachColumn(piece, 3, [=](Column column) SILUET_LAMBDA {
      const Floats gate = column.Load(gates);
      RunningSum<Floats> sum;
      HWY_UNROLL(2)
      for (size_t row = 0; row < pixels; ++row) {
        const Floats g = Padded(column).Load(gradient.At(row));
        sum.TakeProduct(g, Padded(column).Load(values.At(row)));
        Padded(column).Store(Mul(g, gate), gradient.At(row));
      }
      if (sums != nullptr) PartialSums::Add(sum.Total(), sums + column.index);
    });
  }

  // With a residual before the activation, it leaves that one's gradient in `gradient`.
  template <bool kActivates>
  void ThroughNorm(Worker& worker, const Patch& piece, Rows<float> gradient, Activated activated,
                   Rows<const float> x, Rows<float> grad_x) const {
    const size_t pixels = piece.pixels.Size();
    const size_t first = piece.channels.begin;
    const Rows<const float> slopes{activated.slopes, activated.values.stride};
    const bool keeps_dz = stage_.AddsFirst();
    const bool adds = wanted_.add_to_x;
    const cpu::Task& task = worker.task;
    worker.ForEachColumn(piece, 8, [&](Column column) SILUET_LAMBDA {
      const Floats mean = Padded(column).Load(stage_.Means() + first);
      const Floats scale = Padded(column).Load(stage_.Scales() + first);
      RunningSum<Floats> plain;
      RunningSum<Floats> weighted;
      HWY_UNROLL(2)
      for (size_t row = 0; row < pixels; ++row) {
        Floats dz = Padded(column).Load(gradient.At(row));
        if constexpr (kActivates) {
          const Floats slope = Padded(column).Load(slopes.At(row));
          dz = ZeroWhereFlat(slope, Mul(dz, slope));
          if (keeps_dz) Padded(column).Store(dz, gradient.At(row));
        }
        plain.Take(dz);
        weighted.TakeProduct(dz, Sub(column.Load(x.At(row)), mean));
        const Floats before = adds ? column.Load(grad_x.At(row)) : Splat<Floats>(0);
        column.Store(MulAdd(dz, scale, before), grad_x.At(row));
      }
      PartialSums::Add(plain.Total(), plain_.At(task.chunk, first + column.index));
      PartialSums::Add(weighted.Total(), weighted_.At(task.chunk, first + column.index));
    });
  }

  const ConvOperands& conv_;
  const siluet_conv_gradients& wanted_;
  const Input& input_;
  const ConvStage& stage_;
  size_t chunks_;
  Images grad_x_;
  Images grad_residual_;
  PartialSums plain_;
  PartialSums weighted_;
  ImageSums gates_;
};

}  // namespace siluet::SILUET_TARGET

// Normalization by channel or by group of channels, over the whole of an array: BatchNorm, and one
// slab of GroupNorm. The only join that they take is SILUET_NORM_THEN_ADD.

namespace siluet::SILUET_TARGET {

template <class T>
void StoreGradients(SumArrays sums, size_t channels, ParameterGradients gradients) {
  std::copy_n(sums.weighted, channels, static_cast<T*>(gradients.weight));
  std::copy_n(sums.plain, channels, static_cast<T*>(gradients.bias));
}

template <class T, Axis kAxis>
class ChannelNorm {
  using Pass = Passes<T, kAxis>;
  using Lines = LineCoefficients<T>;
  using Cell = typename ChannelGrid<T>::Cell;

 public:
  ChannelNorm(const NormOperands& norm, const Executor* executor)
      : arrays_(norm),
        grid_(norm),
        stage_(norm.dtype),
        activator_(norm.activation, norm.parameter),
        join_(norm.join),
        executor_(executor),
        workspace_(static_cast<double*>(norm.workspace)),
        channels_(norm.channels),
        group_size_(norm.IsBatch() ? 1 : norm.channels / norm.groups),
        group_values_(group_size_ * norm.batch * norm.spatial),
        streams_(norm.batch * norm.channels * norm.spatial * sizeof(T) >= cpu::kStreamingBytes) {}

  void Statistics(const void* x) const {
    const SumArrays sums =
        Reduce(Centring(x), [&](const Cell& cell, const Lines& lines, SumArrays cell_sums)
                                HWY_ATTR { AddMoments(cell, lines, x, cell_sums); });
    for (size_t group = 0; group < channels_ / group_size_; ++group) {
      Sums total;
      for (size_t c = 0; c < group_size_; ++c) total = total + sums.At(group * group_size_ + c);
      arrays_.SetStatistics(group, Centre(x, group), total, group_values_);
    }
  }

  // If x is to be measured next at `ahead` elements further on, that part is fetched meanwhile.
  void Apply(const void* x, void* out, size_t ahead = 0) const {
    grid_.ForEachCell(executor_, Order::kUp, Normalizing(),
                      [&](const Cell& cell, const Lines& lines)
                          HWY_ATTR { Apply(cell, lines, x, out, ahead); });
  }

  // Statistics and then Apply, for BatchNorm.
  void Forward(const void* x, void* out) const {
    if (!grid_.FitsSharedCache()) {
      Statistics(x);
      return Apply(x, out);
    }
    grid_.ForEachCell(
        executor_, Order::kUp, Centring(x), [&](const Cell& cell, Lines& lines) HWY_ATTR {
          CellSums sums(cell.channels);
          AddMoments(cell, lines, x, sums.arrays);
          cell.ForEachChannel([&](size_t channel, size_t line) HWY_ATTR {
            arrays_.SetStatistics(channel, lines.mean[line], sums.arrays.At(line), group_values_);
            Normalizing()(channel, line, lines);
          });
          Apply(cell, lines, x, out, grid_.FirstOfChannel(cell.channels));
        });
  }

  // For each channel, the gradients of its bias (plain) and its weight (weighted). If `grad_x` is
  // given, InputGradient must follow with `after_sums` set.
  SumArrays ParameterGradients(GradientInputs inputs, void* grad_x = nullptr) const {
    void* keep_in = WhereDzWaits(grad_x, inputs);
    const SumArrays sums = Reduce(
        Normalizing(), [&](const Cell& cell, const Lines& lines, SumArrays cell_sums)
                           HWY_ATTR { AddGradientSums(cell, lines, inputs, keep_in, cell_sums); });
    for (size_t c = 0; c < channels_; ++c) sums.weighted[c] *= arrays_.InverseDeviation(Group(c));
    return sums;
  }

  template <class FeedbackOfGroup>
  void InputGradient(GradientInputs inputs, const FeedbackOfGroup& feedback, void* grad_x,
                     bool after_sums) const {
    const void* kept_in = after_sums ? WhereDzWaits(grad_x, inputs) : nullptr;
    const auto prepare = [&](size_t channel, size_t line, Lines& lines) HWY_ATTR {
      Normalizing()(channel, line, lines);
      lines.Set(line, feedback(Group(channel)));
    };
    grid_.ForEachCell(executor_, Order::kUp, prepare,
                      [&](const Cell& cell, const Lines& lines)
                          HWY_ATTR { InputGradient(cell, lines, inputs, kept_in, grad_x); });
  }

  // ParameterGradients and then InputGradient, for BatchNorm. `feedback` reads `gradients`.
  template <class FeedbackOfChannel>
  void Backward(GradientInputs inputs, siluet::ParameterGradients gradients,
                const FeedbackOfChannel& feedback, void* grad_x) const {
    if (!grid_.FitsSharedCache()) {
      StoreGradients<T>(ParameterGradients(inputs, grad_x), channels_, gradients);
      return InputGradient(inputs, feedback, grad_x, true);
    }
    void* keep_in = WhereDzWaits(grad_x, inputs);
    grid_.ForEachCell(executor_, Order::kUp, Normalizing(),
                      [&](const Cell& cell, Lines& lines) HWY_ATTR {
                        CellSums sums(cell.channels);
                        AddGradientSums(cell, lines, inputs, keep_in, sums.arrays);
                        cell.ForEachChannel([&](size_t channel, size_t line) HWY_ATTR {
                          const Sums of_line = sums.arrays.At(line);
                          static_cast<T*>(gradients.bias)[channel] = of_line.plain;
                          static_cast<T*>(gradients.weight)[channel] =
                              of_line.weighted * arrays_.InverseDeviation(channel);
                          lines.Set(line, feedback(channel));
                        });
                        InputGradient(cell, lines, inputs, keep_in, grad_x);
                      });
  }

 private:
  struct Buffers {
    Buffer<T> x;
    Buffer<T> grad;
    Buffer<T> z;
  };

  // On the stack, apart from other threads' cache lines.
  struct CellSums {
    explicit CellSums(size_t lines) : arrays(ZeroSumsAt(memory.data(), lines)) {}

    alignas(64) std::array<double, 2 * kMostLines> memory;
    SumArrays arrays;
  };

  size_t Group(size_t channel) const { return group_size_ == 1 ? channel : channel / group_size_; }

  T Centre(const void* x, size_t group) const {
    return stage_.Element(x, grid_.FirstOfChannel(group * group_size_));
  }

  auto Centring(const void* x) const {
    return [this, x](size_t channel, size_t line, Lines& lines)
               HWY_ATTR { lines.mean[line] = Centre(x, Group(channel)); };
  }

  auto Normalizing() const {
    return [this](size_t channel, size_t line, Lines& lines) HWY_ATTR {
      lines.mean[line] = arrays_.Mean(Group(channel));
      lines.scale[line] = arrays_.InverseDeviation(Group(channel)) * arrays_.Weight(channel);
      lines.bias[line] = arrays_.Bias(channel);
    };
  }

  bool Adds() const { return join_.kind == SILUET_NORM_THEN_ADD; }

  // z, the activation's input.
  void Normalize(const Tile& tile, const T* x, const Lines& lines, T* z) const {
    Pass::Normalize(tile, x, lines.mean.data(), lines.scale.data(), lines.bias.data(), z);
    if (Adds()) AddTile(stage_, tile, z, join_.other, z);
  }

  void AddMoments(const Cell& cell, const Lines& lines, const void* x, SumArrays sums) const {
    Buffer<T> buffer;
    grid_.ForEachTile(cell, [&](const Tile& tile) HWY_ATTR {
      const auto add =
          grid_.FitsOwnCache() ? Pass::template AddMoments<false> : Pass::template AddMoments<true>;
      add(tile, stage_.Read(x, tile, buffer.data()), lines.mean.data(), sums);
    });
  }

  void Apply(const Cell& cell, const Lines& lines, const void* x, void* out, size_t ahead) const {
    Buffer<T> buffer;
    grid_.ForEachTile(cell, [&](const Tile& tile) HWY_ATTR {
      T* y = stage_.Open(out, tile, buffer.data());
      const bool stream = streams_ && x != out && join_.other != out && y != buffer.data();
      T* z = activator_.IsIdentity() && !stream && !Adds() ? y : buffer.data();
      Normalize(tile, stage_.Read(x, tile, buffer.data()), lines, z);
      Upcoming upcoming = stage_.Next(tile, Adds() ? join_.other : x, stream ? x : out, x);
      if (ahead > 0) upcoming.back() = stage_.AddressOf(x, tile.offset + ahead);
      activator_.Forward(z, y, tile.Size(), upcoming, stream);
      stage_.Close(out, tile, y);
    });
  }

  // Leaves dz in `keep_in`, unless that is null.
  void AddGradientSums(const Cell& cell, const Lines& lines, GradientInputs inputs, void* keep_in,
                       SumArrays sums) const {
    const bool keep = keep_in != nullptr;
    Buffers buffers;
    grid_.ForEachTile(cell, [&](const Tile& tile) HWY_ATTR {
      const T* x = stage_.Read(inputs.x, tile, buffers.x.data());
      T* place = keep ? stage_.Open(keep_in, tile, buffers.z.data()) : buffers.z.data();
      const void* third = Adds() ? join_.other : keep ? keep_in : inputs.x;
      const T* dz = ThroughActivation(tile, inputs, x, lines, buffers, place, third);
      Pass::AddGradientSums(tile, dz, x, lines.mean.data(), sums);
      if (keep && dz == place) stage_.Close(keep_in, tile, dz);
      if (keep && dz != place && keep_in != inputs.grad) stage_.Write(keep_in, tile, dz);
    });
  }

  void InputGradient(const Cell& cell, const Lines& lines, GradientInputs inputs,
                     const void* kept_in, void* grad_x) const {
    const bool stream =
        streams_ && grad_x != kept_in && grad_x != inputs.x && grad_x != inputs.grad;
    Buffers buffers;
    grid_.ForEachTile(cell, [&](const Tile& tile) HWY_ATTR {
      const T* x = stage_.Read(inputs.x, tile, buffers.x.data());
      const T* dz = kept_in != nullptr
                        ? stage_.Read(kept_in, tile, buffers.z.data())
                        : ThroughActivation(tile, inputs, x, lines, buffers, buffers.z.data(),
                                            stream ? inputs.x : grad_x);
      T* dx = stage_.Open(grad_x, tile, buffers.z.data());
      T* staged = stream ? buffers.z.data() : dx;
      const auto differentiate = grid_.FitsOwnCache() ? Pass::template Differentiate<false>
                                                      : Pass::template Differentiate<true>;
      differentiate(tile, dz, x, lines.mean.data(), lines.scale.data(), lines.Feedbacks(), staged);
      StreamOut(staged, dx, tile.Size());
      stage_.Close(grad_x, tile, dx);
    });
  }

  // Copies past the caches, unless the two are one.
  static void StreamOut(const T* from, T* to, size_t count) {
    if (from != to) Activator<T>(SILUET_IDENTITY, 0).Forward(from, to, count, {}, true);
  }

  template <class Prepare, class AddCell>
  SumArrays Reduce(const Prepare& prepare, const AddCell& add_cell) const {
    grid_.ForEachCell(
        executor_, streams_ ? Order::kDown : Order::kUp, prepare,
        [&](const Cell& cell, const Lines& lines) HWY_ATTR {
          CellSums cell_sums(cell.channels);
          const SumArrays sums = cell_sums.arrays;
          add_cell(cell, lines, sums);
          const SumArrays chunk = SumsAt(workspace_ + cell.chunk * 2 * channels_, channels_);
          std::copy_n(sums.plain, cell.channels, chunk.plain + cell.first_channel);
          std::copy_n(sums.weighted, cell.channels, chunk.weighted + cell.first_channel);
        });
    return Total(workspace_, channels_, grid_.Chunks(), 2 * channels_);
  }

  // Where dz waits between the passes, so that it is not computed twice; or null. With a join it is
  // grad_other's value. Otherwise grad_x may hold it unrounded, but where it would leave the cache
  // meanwhile, computing it twice is the quicker.
  void* WhereDzWaits(void* grad_x, GradientInputs inputs) const {
    if (Adds()) return join_.grad_other;
    const bool keeps = grad_x != inputs.x && stage_.IsExact() && !activator_.IsIdentity() &&
                       (!streams_ || grid_.FitsSharedCache());
    return keeps ? grad_x : nullptr;
  }

  // dz, the gradient before the activation: in `place`, unless it is the gradient itself. The
  // next tiles of x, the gradient and a third array are fetched meanwhile.
  const T* ThroughActivation(const Tile& tile, GradientInputs inputs, const T* x,
                             const Lines& lines, Buffers& buffers, T* place,
                             const void* third) const {
    const T* grad = stage_.Read(inputs.grad, tile, buffers.grad.data());
    if (activator_.IsIdentity()) return grad;
    Normalize(tile, x, lines, buffers.z.data());
    activator_.Backward(grad, buffers.z.data(), place, tile.Size(),
                        stage_.Next(tile, inputs.x, inputs.grad, third));
    return place;
  }

  NormArrays<T> arrays_;
  ChannelGrid<T> grid_;
  Stage<T> stage_;
  Activator<T> activator_;
  JoinOperands join_;
  const Executor* executor_;
  double* workspace_;
  size_t channels_;
  size_t group_size_;
  size_t group_values_;
  bool streams_;
};

template <class T, class Use>
void WithChannelNorm(const NormOperands& norm, const Executor* executor, const Use& use) {
  if (norm.channels_last) {
    use(ChannelNorm<T, Axis::kColumns>(norm, executor));
  } else {
    use(ChannelNorm<T, Axis::kRows>(norm, executor));
  }
}

}  // namespace siluet::SILUET_TARGET

// Normalization by channel or by group of channels, over the whole of an array: BatchNorm, and one
// sample of GroupNorm. Channels are a tile's rows in NCHW, and its columns in channels-last.

namespace siluet::SILUET_TARGET {

// Cuts the array into cells: a block of channels by a chunk of that block's tiles.
template <class T>
class ChannelGrid {
 public:
  struct Cell {
    size_t chunk;
    size_t first_channel;
    size_t channels;
  };

  explicit ChannelGrid(const siluet_norm& norm)
      : channels_last_(norm.channels_last),
        channels_(norm.channels),
        spatial_(norm.spatial),
        positions_(norm.batch * norm.spatial) {
    if (channels_last_) {
      block_channels_ = EvenPiece(channels_, kMostLines);
      tile_positions_ = kTileElements<T> / block_channels_;
      tiles_ = DivideRoundingUp(positions_, tile_positions_);
    } else {
      tile_positions_ = EvenPiece(spatial_, kTileElements<T>);
      block_channels_ = std::min({kTileElements<T> / tile_positions_, kMostLines, channels_});
      tiles_ = norm.batch * DivideRoundingUp(spatial_, tile_positions_);
    }
    blocks_ = DivideRoundingUp(channels_, block_channels_);
    const size_t wanted =
        std::min(block_channels_ * positions_ / kChunkElements, kMostChunks / blocks_);
    chunks_ = std::clamp<size_t>(wanted, 1, tiles_);
  }

  size_t Chunks() const { return chunks_; }
  size_t FirstOfChannel(size_t channel) const {
    return channels_last_ ? channel : channel * spatial_;
  }

  template <class Visit>
  void ForEachCell(const Executor* executor, const Visit& visit) const {
    const size_t grain = DivideRoundingUp(kChunkElements * chunks_, block_channels_ * positions_);
    ParallelFor(executor, chunks_ * blocks_, grain, [&](size_t begin, size_t end) HWY_ATTR {
      for (size_t cell = begin; cell < end; ++cell) {
        const size_t first = cell % blocks_ * block_channels_;
        visit(Cell{cell / blocks_, first, std::min(block_channels_, channels_ - first)});
      }
    });
  }

  template <class Visit>
  void ForEachTile(const Cell& cell, const Visit& visit) const {
    const size_t end = ChunkStart(cell.chunk + 1, chunks_, tiles_);
    for (size_t t = ChunkStart(cell.chunk, chunks_, tiles_); t < end; ++t) visit(TileAt(cell, t));
  }

 private:
  // Cuts `count` into near-equal pieces of at most `most`, in whole cache lines.
  static size_t EvenPiece(size_t count, size_t most) {
    return std::min(count,
                    hwy::RoundUpTo(DivideRoundingUp(count, DivideRoundingUp(count, most)), 32));
  }

  Tile TileAt(const Cell& cell, size_t t) const {
    if (channels_last_) {
      const size_t position = t * tile_positions_;
      return {position * channels_ + cell.first_channel,
              std::min(tile_positions_, positions_ - position), cell.channels, channels_};
    }
    const size_t pieces = DivideRoundingUp(spatial_, tile_positions_);
    const size_t position = t % pieces * tile_positions_;
    return {(t / pieces * channels_ + cell.first_channel) * spatial_ + position, cell.channels,
            std::min(tile_positions_, spatial_ - position), spatial_};
  }

  bool channels_last_;
  size_t channels_;
  size_t spatial_;
  size_t positions_;
  size_t block_channels_;
  size_t tile_positions_;
  size_t tiles_;
  size_t blocks_;
  size_t chunks_;
};

template <class T, Axis kAxis>
class ChannelNorm {
  using Pass = Passes<T, kAxis>;
  using Cell = typename ChannelGrid<T>::Cell;

 public:
  ChannelNorm(const siluet_norm& norm, const Executor* executor)
      : arrays_(norm),
        grid_(norm),
        stage_(norm.dtype),
        activator_(norm.activation, norm.parameter),
        executor_(executor),
        workspace_(static_cast<double*>(norm.workspace)),
        channels_(norm.channels),
        group_size_(norm.groups == 0 ? 1 : norm.channels / norm.groups),
        group_values_(group_size_ * norm.batch * norm.spatial) {}

  void Statistics(const void* x) const {
    const SumArrays sums = Reduce([&](const Cell& cell, SumArrays cell_sums) HWY_ATTR {
      std::array<T, kMostLines> centres;
      for (size_t c = 0; c < cell.channels; ++c)
        centres[c] = Centre(x, Group(cell.first_channel + c));
      Buffer<T> buffer;
      grid_.ForEachTile(cell, [&](const Tile& tile) HWY_ATTR {
        Pass::AddMoments(tile, stage_.Read(x, tile, buffer.data()), centres.data(), cell_sums);
      });
    });
    for (size_t group = 0; group < channels_ / group_size_; ++group) {
      Sums total;
      for (size_t c = 0; c < group_size_; ++c) total = total + sums.At(group * group_size_ + c);
      arrays_.SetStatistics(group, Centre(x, group), total, group_values_);
    }
  }

  void Apply(const void* x, void* out) const {
    grid_.ForEachCell(executor_, [&](const Cell& cell) HWY_ATTR {
      LineCoefficients<T> lines;
      Prepare(cell, lines);
      Buffer<T> buffer;
      grid_.ForEachTile(cell, [&](const Tile& tile) HWY_ATTR {
        T* y = stage_.Open(out, tile, buffer.data());
        T* z = activator_.IsIdentity() ? y : buffer.data();
        Normalize(tile, stage_.Read(x, tile, buffer.data()), lines, z);
        activator_.Forward(z, y, tile.Size());
        stage_.Close(out, tile, y);
      });
    });
  }

  // For each channel, the gradients of its bias (plain) and its weight (weighted).
  SumArrays ParameterGradients(GradientInputs inputs) const {
    const SumArrays sums = Reduce([&](const Cell& cell, SumArrays cell_sums) HWY_ATTR {
      LineCoefficients<T> lines;
      Prepare(cell, lines);
      ForEachGradientTile(cell, inputs, lines,
                          [&](const Tile& tile, const T* dz, const T* x, T*) HWY_ATTR {
                            Pass::AddGradientSums(tile, dz, x, lines.mean.data(), cell_sums);
                          });
    });
    for (size_t c = 0; c < channels_; ++c) sums.weighted[c] *= arrays_.InverseDeviation(Group(c));
    return sums;
  }

  template <class FeedbackOfGroup>
  void InputGradient(GradientInputs inputs, const FeedbackOfGroup& feedback, void* grad_x) const {
    grid_.ForEachCell(executor_, [&](const Cell& cell) HWY_ATTR {
      LineCoefficients<T> lines;
      Prepare(cell, lines);
      for (size_t c = 0; c < cell.channels; ++c)
        lines.Set(c, feedback(Group(cell.first_channel + c)));
      ForEachGradientTile(cell, inputs, lines,
                          [&](const Tile& tile, const T* dz, const T* x, T* spare) HWY_ATTR {
                            T* dx = stage_.Open(grad_x, tile, spare);
                            Pass::Differentiate(tile, dz, x, lines.mean.data(), lines.scale.data(),
                                                lines.Feedbacks(), dx);
                            stage_.Close(grad_x, tile, dx);
                          });
    });
  }

 private:
  size_t Group(size_t channel) const { return group_size_ == 1 ? channel : channel / group_size_; }

  T Centre(const void* x, size_t group) const {
    return stage_.Element(x, grid_.FirstOfChannel(group * group_size_));
  }

  void Prepare(const Cell& cell, LineCoefficients<T>& lines) const {
    for (size_t c = 0; c < cell.channels; ++c) {
      const size_t channel = cell.first_channel + c;
      lines.mean[c] = arrays_.Mean(Group(channel));
      lines.scale[c] = arrays_.InverseDeviation(Group(channel)) * arrays_.Weight(channel);
      lines.bias[c] = arrays_.Bias(channel);
    }
  }

  static void Normalize(const Tile& tile, const T* x, const LineCoefficients<T>& lines, T* z) {
    Pass::Normalize(tile, x, lines.mean.data(), lines.scale.data(), lines.bias.data(), z);
  }

  template <class AddCell>
  SumArrays Reduce(const AddCell& add_cell) const {
    grid_.ForEachCell(executor_, [&](const Cell& cell) HWY_ATTR {
      alignas(64) std::array<double, 2 * kMostLines> memory;  // apart from other threads' lines
      const SumArrays sums = ZeroSumsAt(memory.data(), cell.channels);
      add_cell(cell, sums);
      const SumArrays chunk = SumsAt(workspace_ + cell.chunk * 2 * channels_, channels_);
      std::copy_n(sums.plain, cell.channels, chunk.plain + cell.first_channel);
      std::copy_n(sums.weighted, cell.channels, chunk.weighted + cell.first_channel);
    });
    return Total(workspace_, channels_, grid_.Chunks(), 2 * channels_);
  }

  // Calls visit(tile, dz, x, spare buffer), where dz is the gradient before the activation.
  template <class Visit>
  void ForEachGradientTile(const Cell& cell, GradientInputs inputs,
                           const LineCoefficients<T>& lines, const Visit& visit) const {
    Buffer<T> x_buffer;
    Buffer<T> grad_buffer;
    Buffer<T> z;
    grid_.ForEachTile(cell, [&](const Tile& tile) HWY_ATTR {
      const T* x = stage_.Read(inputs.x, tile, x_buffer.data());
      const T* grad = stage_.Read(inputs.grad, tile, grad_buffer.data());
      if (activator_.IsIdentity()) return visit(tile, grad, x, z.data());
      Normalize(tile, x, lines, z.data());
      activator_.Backward(grad, z.data(), z.data(), tile.Size());
      visit(tile, z.data(), x, z.data());
    });
  }

  NormArrays<T> arrays_;
  ChannelGrid<T> grid_;
  Stage<T> stage_;
  Activator<T> activator_;
  const Executor* executor_;
  double* workspace_;
  size_t channels_;
  size_t group_size_;
  size_t group_values_;
};

template <class T, class Use>
void WithChannelNorm(const siluet_norm& norm, const Executor* executor, const Use& use) {
  if (norm.channels_last) {
    use(ChannelNorm<T, Axis::kColumns>(norm, executor));
  } else {
    use(ChannelNorm<T, Axis::kRows>(norm, executor));
  }
}

template <class T>
void StoreGradients(SumArrays sums, size_t channels, ParameterGradients gradients) {
  std::copy_n(sums.weighted, channels, static_cast<T*>(gradients.weight));
  std::copy_n(sums.plain, channels, static_cast<T*>(gradients.bias));
}

}  // namespace siluet::SILUET_TARGET

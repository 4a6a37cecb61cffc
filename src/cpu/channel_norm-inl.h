// Normalization by channel or by group of channels, over the whole of an array: BatchNorm, and one
// sample of GroupNorm. Channels are a tile's rows in NCHW, and its columns in channels-last.

namespace siluet::SILUET_TARGET {

// Through an array too large for the cache, a first pass goes down, from the end that was written
// last; the second then starts in cache too.
enum class Order : uint8_t { kUp, kDown };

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
      block_channels_ = EvenPiece(channels_, kTileElements<T>);
      tile_positions_ = kTileElements<T> / block_channels_;
      tiles_ = DivideRoundingUp(positions_, tile_positions_);
    } else {
      tile_positions_ = EvenPiece(spatial_, kTileElements<T>);
      block_channels_ = std::min(kTileElements<T> / tile_positions_, channels_);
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

  // Calls visit(cell, lines), after prepare(channel, line, lines) for each of the cell's channels.
  template <class Prepare, class Visit>
  void ForEachCell(const Executor* executor, Order order, const Prepare& prepare,
                   const Visit& visit) const {
    const size_t grain = DivideRoundingUp(kChunkElements * chunks_, block_channels_ * positions_);
    ParallelFor(executor, chunks_ * blocks_, grain, [&](size_t begin, size_t end) HWY_ATTR {
      LineCoefficients<T> lines;
      for (size_t done = 0; done < end - begin; ++done) {
        const size_t i = order == Order::kUp ? begin + done : end - 1 - done;
        const size_t first = i % blocks_ * block_channels_;
        const Cell cell{i / blocks_, first, std::min(block_channels_, channels_ - first)};
        if (done == 0 || blocks_ > 1) {
          for (size_t line = 0; line < cell.channels; ++line) prepare(first + line, line, lines);
        }
        visit(cell, lines);
      }
    });
  }

  template <class Visit>
  void ForEachTile(const Cell& cell, const Visit& visit) const {
    const size_t end = ChunkStart(cell.chunk + 1, chunks_, tiles_);
    size_t t = ChunkStart(cell.chunk, chunks_, tiles_);
    for (Tile next = TileAt(cell, t); t < end; ++t) {
      Tile tile = std::exchange(next, TileAt(cell, t + 1));
      // After its last tile, a block of planes is followed by the next block's first.
      tile.next = t + 1 < tiles_ || channels_last_
                      ? next.offset
                      : (cell.first_channel + cell.channels) * spatial_;
      visit(tile);
    }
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
              std::min(tile_positions_, positions_ - position), cell.channels, channels_, 0};
    }
    const size_t pieces = DivideRoundingUp(spatial_, tile_positions_);
    const size_t position = t % pieces * tile_positions_;
    return {(t / pieces * channels_ + cell.first_channel) * spatial_ + position, cell.channels,
            std::min(tile_positions_, spatial_ - position), spatial_, 0};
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
  using Lines = LineCoefficients<T>;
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
        group_values_(group_size_ * norm.batch * norm.spatial),
        streams_(norm.batch * norm.channels * norm.spatial * sizeof(T) >= cpu::kStreamingBytes) {}

  void Statistics(const void* x) const {
    const auto prepare = [&](size_t channel, size_t line, Lines& lines)
                             HWY_ATTR { lines.mean[line] = Centre(x, Group(channel)); };
    const SumArrays sums = Reduce(prepare, [&](const Cell& cell, const Lines& lines,
                                               SumArrays cell_sums) HWY_ATTR {
      Buffer<T> buffer;
      grid_.ForEachTile(cell, [&](const Tile& tile) HWY_ATTR {
        Pass::AddMoments(tile, stage_.Read(x, tile, buffer.data()), lines.mean.data(), cell_sums);
      });
    });
    for (size_t group = 0; group < channels_ / group_size_; ++group) {
      Sums total;
      for (size_t c = 0; c < group_size_; ++c) total = total + sums.At(group * group_size_ + c);
      arrays_.SetStatistics(group, Centre(x, group), total, group_values_);
    }
  }

  void Apply(const void* x, void* out) const {
    grid_.ForEachCell(
        executor_, Order::kUp, Normalizing(), [&](const Cell& cell, const Lines& lines) HWY_ATTR {
          Buffer<T> buffer;
          grid_.ForEachTile(cell, [&](const Tile& tile) HWY_ATTR {
            T* y = stage_.Open(out, tile, buffer.data());
            const bool stream = streams_ && x != out && y != buffer.data();
            T* z = activator_.IsIdentity() && !stream ? y : buffer.data();
            Normalize(tile, stage_.Read(x, tile, buffer.data()), lines, z);
            activator_.Forward(z, y, tile.Size(),
                               stream ? stage_.Next(tile, x, x, x) : stage_.Next(tile, x, out, out),
                               stream);
            stage_.Close(out, tile, y);
          });
        });
  }

  // For each channel, the gradients of its bias (plain) and its weight (weighted). If `grad_x` is
  // given, InputGradient must follow with `after_sums` set.
  SumArrays ParameterGradients(GradientInputs inputs, void* grad_x = nullptr) const {
    const bool keep = CanKeepIn(grad_x, inputs);
    const SumArrays sums = Reduce(
        Normalizing(), [&](const Cell& cell, const Lines& lines, SumArrays cell_sums) HWY_ATTR {
          Buffers buffers;
          grid_.ForEachTile(cell, [&](const Tile& tile) HWY_ATTR {
            const T* x = stage_.Read(inputs.x, tile, buffers.x.data());
            T* place = keep ? stage_.Open(grad_x, tile, buffers.z.data()) : buffers.z.data();
            const T* dz =
                ThroughActivation(tile, inputs, x, lines, buffers, place, keep ? grad_x : inputs.x);
            Pass::AddGradientSums(tile, dz, x, lines.mean.data(), cell_sums);
            if (keep) stage_.Close(grad_x, tile, dz);
          });
        });
    for (size_t c = 0; c < channels_; ++c) sums.weighted[c] *= arrays_.InverseDeviation(Group(c));
    return sums;
  }

  template <class FeedbackOfGroup>
  void InputGradient(GradientInputs inputs, const FeedbackOfGroup& feedback, void* grad_x,
                     bool after_sums) const {
    const bool kept = after_sums && CanKeepIn(grad_x, inputs);
    const bool stream = streams_ && !kept && grad_x != inputs.x && grad_x != inputs.grad;
    const Activator<T> copier(SILUET_IDENTITY, 0);
    const auto prepare = [&](size_t channel, size_t line, Lines& lines) HWY_ATTR {
      Normalizing()(channel, line, lines);
      lines.Set(line, feedback(Group(channel)));
    };
    grid_.ForEachCell(
        executor_, Order::kUp, prepare, [&](const Cell& cell, const Lines& lines) HWY_ATTR {
          Buffers buffers;
          grid_.ForEachTile(cell, [&](const Tile& tile) HWY_ATTR {
            const T* x = stage_.Read(inputs.x, tile, buffers.x.data());
            const T* dz = kept ? stage_.Read(grad_x, tile, buffers.z.data())
                               : ThroughActivation(tile, inputs, x, lines, buffers,
                                                   buffers.z.data(), stream ? inputs.x : grad_x);
            T* dx = stage_.Open(grad_x, tile, buffers.z.data());
            T* staged = stream ? buffers.z.data() : dx;
            Pass::Differentiate(tile, dz, x, lines.mean.data(), lines.scale.data(),
                                lines.Feedbacks(), staged);
            copier.Forward(staged, dx, tile.Size(), {}, true);
            stage_.Close(grad_x, tile, dx);
          });
        });
  }

 private:
  struct Buffers {
    Buffer<T> x;
    Buffer<T> grad;
    Buffer<T> z;
  };

  size_t Group(size_t channel) const { return group_size_ == 1 ? channel : channel / group_size_; }

  T Centre(const void* x, size_t group) const {
    return stage_.Element(x, grid_.FirstOfChannel(group * group_size_));
  }

  auto Normalizing() const {
    return [this](size_t channel, size_t line, Lines& lines) HWY_ATTR {
      lines.mean[line] = arrays_.Mean(Group(channel));
      lines.scale[line] = arrays_.InverseDeviation(Group(channel)) * arrays_.Weight(channel);
      lines.bias[line] = arrays_.Bias(channel);
    };
  }

  static void Normalize(const Tile& tile, const T* x, const Lines& lines, T* z) {
    Pass::Normalize(tile, x, lines.mean.data(), lines.scale.data(), lines.bias.data(), z);
  }

  template <class Prepare, class AddCell>
  SumArrays Reduce(const Prepare& prepare, const AddCell& add_cell) const {
    grid_.ForEachCell(
        executor_, streams_ ? Order::kDown : Order::kUp, prepare,
        [&](const Cell& cell, const Lines& lines) HWY_ATTR {
          alignas(64) std::array<double, 2 * kMostLines> memory;  // apart from other threads' lines
          const SumArrays sums = ZeroSumsAt(memory.data(), cell.channels);
          add_cell(cell, lines, sums);
          const SumArrays chunk = SumsAt(workspace_ + cell.chunk * 2 * channels_, channels_);
          std::copy_n(sums.plain, cell.channels, chunk.plain + cell.first_channel);
          std::copy_n(sums.weighted, cell.channels, chunk.weighted + cell.first_channel);
        });
    return Total(workspace_, channels_, grid_.Chunks(), 2 * channels_);
  }

  // Whether dz can wait in grad_x between the passes, unrounded, and need not be computed twice.
  // Out of cache, computing it twice is the quicker.
  bool CanKeepIn(const void* grad_x, GradientInputs inputs) const {
    return grad_x != nullptr && grad_x != inputs.x && stage_.IsExact() &&
           !activator_.IsIdentity() && !streams_;
  }

  // dz, the gradient before the activation: in `place`, unless it is the gradient itself.
  const T* ThroughActivation(const Tile& tile, GradientInputs inputs, const T* x,
                             const Lines& lines, Buffers& buffers, T* place,
                             const void* output) const {
    const T* grad = stage_.Read(inputs.grad, tile, buffers.grad.data());
    if (activator_.IsIdentity()) return grad;
    Normalize(tile, x, lines, buffers.z.data());
    activator_.Backward(grad, buffers.z.data(), place, tile.Size(),
                        stage_.Next(tile, inputs.x, inputs.grad, output));
    return place;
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
  bool streams_;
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

// How the normalizations by channel divide an array. Channels are a tile's rows in NCHW, and its
// columns in channels-last.

namespace siluet::SILUET_TARGET {

// Through an array too large for the cache, a first pass goes down, from the end that was written
// last; the second then starts in cache too.
enum class Order : uint8_t { kUp, kDown };

// Cuts the array into cells: a block of channels by a chunk of that block's tiles.
template <class T>
class ChannelGrid {
 public:
  struct Cell {
    // Calls visit(channel in the array, line in the cell).
    template <class Visit>
    void ForEachChannel(const Visit& visit) const {
      for (size_t line = 0; line < channels; ++line) visit(first_channel + line, line);
    }

    size_t chunk;
    size_t first_channel;
    size_t channels;
  };

  explicit ChannelGrid(const NormOperands& norm)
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
    // With enough blocks for the threads, each stays whole, and so in cache from pass to pass.
    const bool whole = norm.IsBatch() && blocks_ >= kEnoughBlocks && BlockBytes() <= kSharedCache;
    chunks_ = whole ? 1 : std::clamp<size_t>(wanted, 1, tiles_);
  }

  size_t Chunks() const { return chunks_; }
  // Whether each cell is a whole block, and small enough for the cache that the cores share or for
  // a core's own.
  bool FitsSharedCache() const { return chunks_ == 1 && BlockBytes() <= kSharedCache; }
  bool FitsOwnCache() const { return chunks_ == 1 && BlockBytes() <= kOwnCache; }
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
  static constexpr size_t kEnoughBlocks = 16;
  // The bytes that a thread can count on, for each of three arrays.
  static constexpr size_t kSharedCache = size_t{2} << 20;
  static constexpr size_t kOwnCache = size_t{128} << 10;

  size_t BlockBytes() const { return block_channels_ * positions_ * sizeof(T); }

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

}  // namespace siluet::SILUET_TARGET

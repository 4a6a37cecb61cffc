// The packs that one thread visits.
#pragma once

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "cuda/packs.h"
#include "runtime/operands.h"

namespace siluet::cuda {

// Blocks that keep the largest chips busy. Fixed, so that sums keep their order on any device.
inline constexpr size_t kFullGrid = 2048;

// At offset, offset + step, and so on. What is left is kept in 32 bits, to save instructions.
template <unsigned kLanes>
struct LineCursor {
  SILUET_INLINE bool Done() const { return left <= 0; }
  SILUET_INLINE void Advance() {
    offset += step;
    left -= used_per_step;
  }
  SILUET_INLINE Extent Here() const {
    const unsigned count = left < most ? left : most;
    return {count, aligned && count == kLanes};
  }

  size_t offset;
  size_t step;
  int left;
  int used_per_step;
  int most;
  bool aligned;
};

// Shares out the packs of a matrix, row after row, with consecutive packs to consecutive threads.
template <unsigned kLanes>
class MatrixWalk {
 public:
  struct Cursor {
    SILUET_INLINE bool Done() const { return left <= 0; }
    SILUET_INLINE void Advance() {
      left -= kBlockThreads;
      row += walk->row_step_;
      column += walk->column_step_;
      if (column < walk->padded_width_) return;
      column -= walk->padded_width_;
      ++row;
    }
    SILUET_INLINE Extent Here() const {
      const bool full = column + kLanes <= walk->width_;
      return {full ? kLanes : static_cast<unsigned>(walk->width_ % kLanes), full && walk->aligned_};
    }

    const MatrixWalk* walk;
    size_t row;
    size_t column;
    int left;  // packs from this one to the block's end
  };

  // A thread takes from `fewest_steps` to `most_steps` packs: as many as leave `blocks` blocks.
  MatrixWalk(size_t rows, size_t width, bool aligned, size_t blocks, size_t fewest_steps,
             size_t most_steps)
      : aligned_(aligned),
        width_(width),
        padded_width_(DivideRoundingUp(width, kLanes) * kLanes),
        packs_(rows * padded_width_ / kLanes),
        block_packs_(kBlockThreads * std::clamp(DivideRoundingUp(packs_, blocks * kBlockThreads),
                                                fewest_steps, most_steps)),
        row_step_(size_t{kBlockThreads} * kLanes / padded_width_),
        column_step_(size_t{kBlockThreads} * kLanes % padded_width_) {}

  size_t Blocks() const { return DivideRoundingUp(packs_, block_packs_); }

  SILUET_INLINE Cursor Start(size_t block, unsigned thread) const {
    const size_t first = block * block_packs_;
    const size_t packs = packs_ - first < block_packs_ ? packs_ - first : block_packs_;
    const size_t element = (first + thread) * kLanes;
    const size_t row = element < padded_width_ ? 0 : element / padded_width_;
    return {this, row, element - row * padded_width_, static_cast<int>(packs - thread)};
  }

 private:
  bool aligned_;  // every row of every array begins a pack
  size_t width_;
  size_t padded_width_;
  size_t packs_;
  size_t block_packs_;
  unsigned row_step_;
  unsigned column_step_;
};

// The same for one row, in fewer instructions.
template <unsigned kLanes>
class FlatWalk {
  static constexpr size_t kStep = size_t{kBlockThreads} * kLanes;
  static constexpr size_t kMostSteps = 4;  // with fewer, GELU waits for memory; more are slower

 public:
  FlatWalk(size_t count, bool aligned)
      : aligned_(aligned),
        count_(count),
        block_elements_(kStep * std::min(DivideRoundingUp(count, kFullGrid * kStep), kMostSteps)) {}

  size_t Blocks() const { return DivideRoundingUp(count_, block_elements_); }

  SILUET_INLINE LineCursor<kLanes> Start(size_t block, unsigned thread) const {
    const size_t first = block * block_elements_;
    const size_t elements = count_ - first < block_elements_ ? count_ - first : block_elements_;
    const unsigned skipped = thread * kLanes;
    return {first + skipped, kStep, static_cast<int>(elements - skipped), kStep, kLanes, aligned_};
  }

 private:
  bool aligned_;
  size_t count_;
  size_t block_elements_;
};

// Gives each row of a dense matrix to a team of threads: a few for a narrow row, and a whole block
// for a wide one. The width alone decides, so no row's sums depend on how many rows there are.
template <unsigned kLanes>
class RowWalk {
  static constexpr size_t kSteps = 4;         // packs for each thread, to repay adding up the team
  static constexpr size_t kSmallestTeam = 8;  // whose packs fill a cache line

 public:
  // A row wider than `part_width`, which must then fill a block, is cut among several blocks.
  RowWalk(size_t rows, size_t width, size_t part_width, bool aligned)
      : rows_(rows),
        width_(width),
        part_width_(part_width),
        parts_(DivideRoundingUp(width, part_width)),
        aligned_(aligned && width % kLanes == 0) {
    if (part_width > INT32_MAX) throw std::invalid_argument("a row is too wide for CUDA");
    const size_t packs = DivideRoundingUp(width, kLanes);
    const size_t wanted = std::max(DivideRoundingUp(packs, kSteps), std::min(packs, kSmallestTeam));
    team_bits_ = std::bit_width(std::min<size_t>(wanted, kBlockThreads) - 1);
  }

  size_t Blocks() const { return DivideRoundingUp(rows_ * parts_, kBlockThreads >> team_bits_); }
  size_t Parts() const { return parts_; }
  SILUET_INLINE unsigned Across() const { return 1U << team_bits_; }

  // Teams are numbered through the grid, row after row. The last block's may lie past the last row.
  SILUET_INLINE size_t Team(unsigned block, unsigned thread) const {
    return (size_t{block} * kBlockThreads + thread) >> team_bits_;
  }
  SILUET_INLINE size_t Row(unsigned block, unsigned thread) const {
    return parts_ == 1 ? Team(block, thread) : block / parts_;
  }
  SILUET_INLINE bool HasRow(unsigned block, unsigned thread) const {
    return Row(block, thread) < rows_;
  }
  SILUET_INLINE bool LeadsTeam(unsigned thread) const { return PlaceInTeam(thread) == 0; }

  SILUET_INLINE LineCursor<kLanes> Start(unsigned block, unsigned thread) const {
    if (!HasRow(block, thread)) return {};
    const size_t first = parts_ == 1 ? 0 : block % parts_ * part_width_;
    const size_t elements = width_ - first < part_width_ ? width_ - first : part_width_;
    const unsigned skipped = PlaceInTeam(thread) * kLanes;
    const unsigned step = Across() * kLanes;
    return {Row(block, thread) * width_ + first + skipped,
            step,
            static_cast<int>(elements - skipped),
            static_cast<int>(step),
            kLanes,
            aligned_};
  }

 private:
  SILUET_INLINE unsigned PlaceInTeam(unsigned thread) const { return thread & (Across() - 1); }

  size_t rows_;
  size_t width_;
  size_t part_width_;
  unsigned parts_;
  unsigned team_bits_;
  bool aligned_;
};

// Calls use(cursor, load(cursor)) at each place, with the next place's loads already in flight.
template <class Cursor, class Load, class Use>
SILUET_INLINE void Traverse(Cursor next, const Load& load, const Use& use) {
  if (next.Done()) return;
  auto ahead = load(next);
  do {
    const Cursor here = next;
    const auto loaded = ahead;
    next.Advance();
    if (!next.Done()) ahead = load(next);
    use(here, loaded);
  } while (!next.Done());
}

}  // namespace siluet::cuda

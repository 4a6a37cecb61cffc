// Three ways through a norm's data, in all of which a thread keeps to the same channels. Each block
// or team leaves a partial sum for each of its columns, and a channel's partial sums lie together.
#pragma once

#include "cuda/cursors.h"
#include "cuda/packs.h"

namespace siluet::cuda {

// GroupNorm keeps its samples' sums apart. To the other norms, the whole batch is sample 0.
inline size_t SeparateSamples(const NormOperands& norm) {
  return norm.IsBatch() || norm.IsLayer() ? 1 : norm.batch;
}

struct SampleChannel {
  size_t sample;
  size_t channel;
};

template <size_t kLanes>
SILUET_INLINE Sums SumOfLanes(const std::array<Sums, kLanes>& by_lane) {
  Sums total;
  SILUET_UNROLL
  for (const Sums& sums : by_lane) total = total + sums;
  return total;
}

// BatchNorm in NCHW with large planes: a block takes part of one channel.
template <class P>
class PlaneWalk {
 public:
  static constexpr Form kReduction = Form::kBlockSum;

  static bool Serves(const NormOperands& norm) {
    return !norm.channels_last && norm.spatial >= (norm.spatial % P::kLanes == 0 ? 64 : 2048);
  }

  PlaneWalk(const NormOperands& norm, bool aligned)
      : planes_(norm.batch, norm.spatial, aligned && norm.spatial % P::kLanes == 0,
                DivideRoundingUp(4 * kFullGrid, norm.channels), 16, size_t{1} << 22),
        channels_(norm.channels),
        spatial_(norm.spatial),
        parts_(planes_.Blocks()) {}

  size_t Blocks() const { return parts_ * channels_; }
  size_t PartialsPerChannel() const { return parts_; }

  SILUET_INLINE auto Start(unsigned block, unsigned thread) const {
    return planes_.Start(block / static_cast<unsigned>(channels_), thread);
  }
  SILUET_INLINE size_t Offset(unsigned block, const auto& at) const {
    return (at.row * channels_ + Channel(block)) * spatial_ + at.column;
  }

  // {of(SampleChannel), ...} for the lanes of this thread's packs.
  SILUET_INLINE auto ByLane(unsigned block, unsigned /*thread*/, const auto& of) const {
    const auto shared = of(SampleChannel{0, Channel(block)});
    return P::Each([&](unsigned) { return shared; });
  }

  SILUET_INLINE Sums Result(const std::array<Sums, P::kLanes>& by_lane) const {
    return SumOfLanes(by_lane);
  }
  SILUET_INLINE void Keep(Sums* partials, unsigned block, unsigned /*column*/, Sums sums) const {
    partials[Channel(block) * parts_ + block / static_cast<unsigned>(channels_)] = sums;
  }

 private:
  SILUET_INLINE size_t Channel(unsigned block) const {
    return block % static_cast<unsigned>(channels_);
  }

  MatrixWalk<P::kLanes> planes_;
  size_t channels_;
  size_t spatial_;
  size_t parts_;
};

// GroupNorm in NCHW: a team takes one plane, or part of a large one.
template <class P>
class TeamWalk : public RowWalk<P::kLanes> {
  static constexpr size_t kPartWidth = size_t{8} * kBlockThreads * P::kLanes;

 public:
  static constexpr Form kReduction = Form::kTeamSums;

  static bool Serves(const NormOperands& norm) { return !norm.channels_last && !norm.IsBatch(); }

  TeamWalk(const NormOperands& norm, bool aligned)
      : RowWalk<P::kLanes>(norm.batch * norm.channels, norm.spatial, kPartWidth, aligned),
        channels_(norm.channels) {}

  size_t PartialsPerChannel() const { return this->Parts(); }

  SILUET_INLINE size_t Offset(unsigned /*block*/, const auto& at) const { return at.offset; }

  SILUET_INLINE auto ByLane(unsigned block, unsigned thread, const auto& of) const {
    const size_t plane = this->HasRow(block, thread) ? this->Row(block, thread) : 0;
    const auto shared = of(SampleChannel{plane / channels_, plane % channels_});
    return P::Each([&](unsigned) { return shared; });
  }

  SILUET_INLINE Sums Result(const std::array<Sums, P::kLanes>& by_lane) const {
    return SumOfLanes(by_lane);
  }
  SILUET_INLINE void Keep(Sums* partials, unsigned block, unsigned thread, Sums sums) const {
    if (this->LeadsTeam(thread) && this->HasRow(block, thread))
      partials[this->Team(block, thread)] = sums;
  }

 private:
  size_t channels_;
};

// Channels-last, or BatchNorm in NCHW with small planes, as a matrix for each sample in which a
// channel has `repeat` columns side by side. A thread goes down one pack's worth of columns.
template <class P>
class ColumnWalk {
 public:
  static constexpr Form kReduction = Form::kColumnSums;

  ColumnWalk(const NormOperands& norm, bool aligned)
      : repeat_(norm.channels_last ? 1 : norm.spatial),
        width_(norm.channels * repeat_),
        samples_(SeparateSamples(norm)),
        rows_(norm.batch / samples_ * norm.spatial / repeat_),
        aligned_(aligned && width_ % P::kLanes == 0) {
    const size_t packs = DivideRoundingUp(width_, P::kLanes);
    strips_ = DivideRoundingUp(packs, kBlockThreads / P::kLanes);
    // Strips meet at the ends of 32-byte sectors.
    across_ = strips_ == 1 ? packs : 2 * DivideRoundingUp(packs, 2 * size_t{strips_});
    down_ = kBlockThreads / across_;
    // A block's partial sums are as large as a step's data, so steps are many if the chip stays
    // full.
    const auto steps_for = [&](size_t blocks) {
      return DivideRoundingUp(rows_, down_ * DivideRoundingUp(blocks, samples_ * strips_));
    };
    const size_t fewest_steps = std::clamp<size_t>(steps_for(kFullGrid / 4), 4, 32);
    part_rows_ = down_ * std::max(steps_for(kFullGrid / 2), fewest_steps);
    parts_ = DivideRoundingUp(rows_, part_rows_);
  }

  size_t Blocks() const { return samples_ * parts_ * strips_; }
  size_t PartialsPerChannel() const { return parts_ * repeat_; }
  SILUET_INLINE unsigned Across() const { return across_; }

  SILUET_INLINE LineCursor<P::kLanes> Start(unsigned block, unsigned thread) const {
    const size_t column = FirstColumn(block, thread);
    if (column >= width_ || thread >= across_ * down_) return {};
    const size_t first = Part(block) * part_rows_;
    const size_t rows = rows_ - first < part_rows_ ? rows_ - first : part_rows_;
    const size_t columns = width_ - column < P::kLanes ? width_ - column : P::kLanes;
    const unsigned row = thread / across_;
    return {(Sample(block) * rows_ + first + row) * width_ + column,
            down_ * width_,
            static_cast<int>((rows - row) * P::kLanes),
            static_cast<int>(down_ * P::kLanes),
            static_cast<int>(columns),
            aligned_};
  }
  SILUET_INLINE size_t Offset(unsigned /*block*/, const auto& at) const { return at.offset; }

  SILUET_INLINE auto ByLane(unsigned block, unsigned thread, const auto& of) const {
    const size_t first = FirstColumn(block, thread);
    return P::Each([&](unsigned i) {
      const size_t column = first + i < width_ ? first + i : 0;
      return of(SampleChannel{Sample(block), repeat_ == 1 ? column : column / repeat_});
    });
  }

  SILUET_INLINE auto Result(const std::array<Sums, P::kLanes>& by_lane) const { return by_lane; }
  SILUET_INLINE void Keep(Sums* partials, unsigned block, unsigned column, Sums sums) const {
    const size_t in_matrix = FirstColumn(block, 0) + column;
    if (in_matrix < width_)
      partials[(Sample(block) * width_ + in_matrix) * parts_ + Part(block)] = sums;
  }

 private:
  SILUET_INLINE size_t Sample(unsigned block) const { return block / strips_ / parts_; }
  SILUET_INLINE size_t Part(unsigned block) const { return block / strips_ % parts_; }
  SILUET_INLINE size_t FirstColumn(unsigned block, unsigned thread) const {
    return (size_t{block % strips_} * across_ + thread % across_) * P::kLanes;
  }

  size_t repeat_;
  size_t width_;
  size_t samples_;
  size_t rows_;  // of each sample
  bool aligned_;
  size_t part_rows_;
  unsigned parts_;
  unsigned strips_;
  unsigned across_;
  unsigned down_;
};

// Calls use(P(), walk) with the walk that suits the norm. Alignment changes no sum's order.
template <class Use>
auto WithWalk(const NormOperands& norm, bool aligned, const Use& use) {
  return WithPacks(norm.dtype, [&]<class P>(P packs) {
    if (TeamWalk<P>::Serves(norm)) return use(packs, TeamWalk<P>(norm, aligned));
    return PlaneWalk<P>::Serves(norm) ? use(packs, PlaneWalk<P>(norm, aligned))
                                      : use(packs, ColumnWalk<P>(norm, aligned));
  });
}

}  // namespace siluet::cuda

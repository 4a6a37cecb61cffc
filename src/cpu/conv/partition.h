// How a convolution's work is cut into tasks. The cuts depend on the shape alone, and partial sums
// are added in order, so the number of threads cannot change a result.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "cpu/dense.h"

namespace siluet::cpu {

// Some channels of consecutive pixels. Pixels are counted through the whole batch.
struct Patch {
  Range pixels;
  Range channels;
};

// A chunk is either several whole images or a band of one, so an image's sums have one part for
// each band. A task is a block of one chunk's channels.
struct Task {
  size_t chunk;
  size_t band;
  Range images;
  Range units;  // within an image: rows for a depthwise convolution, and otherwise pixels
  Range channels;
};

constexpr size_t RoundUp(size_t count, size_t multiple) {
  return DivideRoundingUp(count, multiple) * multiple;
}

// Piece number `piece` of `count` items in `pieces` near-equal pieces.
constexpr Range EvenPiece(size_t piece, size_t pieces, size_t count) {
  return {count * piece / pieces, count * (piece + 1) / pieces};
}

class Partition {
 public:
  struct Shape {
    size_t batch;
    size_t units;
    size_t unit_pixels;
    size_t channels;
  };

  struct Limits {
    size_t fewest_pixels;  // of a chunk
    size_t narrowest_block;
    size_t widest_block;
    size_t cost;  // of one channel of one pixel, in multiplications
  };

  Partition(Shape shape, Limits limits) : shape_(shape) {
    const size_t pixels = shape.batch * shape.units * shape.unit_pixels;
    const double work =
        static_cast<double>(pixels * shape.channels) * static_cast<double>(limits.cost);
    const auto worthwhile =
        static_cast<size_t>(std::clamp<double>(work / kTaskCost, 1, kMostChunks));
    // A power of two divides evenly among the usual numbers of threads.
    const size_t chunks =
        std::bit_floor(std::clamp<size_t>(pixels / limits.fewest_pixels, 1, worthwhile));
    groups_ = std::min(chunks, shape.batch);
    bands_ = std::min(DivideRoundingUp(chunks, shape.batch), shape.units);

    // Blocks make a thread read memory in shorter runs, so they only make up for too few chunks.
    const size_t wanted = std::min(std::min(worthwhile, kEnoughTasks) / Chunks(),
                                   shape.channels / limits.narrowest_block);
    blocks_ =
        std::max(std::bit_floor(wanted), DivideRoundingUp(shape.channels, limits.widest_block));
    if (blocks_ > 1 && Chunks() == 1) blocks_ = RoundUp(blocks_, 2);
  }

  size_t Bands() const { return bands_; }
  size_t Chunks() const { return groups_ * bands_; }
  size_t Tasks() const { return Chunks() * blocks_; }
  // The most channels in a task, as whole cache lines.
  size_t BlockWidth() const { return DivideRoundingUp(Lines(), blocks_) * kLine; }

  Task At(size_t task) const {
    const Range lines = EvenPiece(task % blocks_, blocks_, Lines());
    Task found = ChunkAt(task / blocks_);
    found.channels = {lines.begin * kLine, std::min(lines.end * kLine, shape_.channels)};
    return found;
  }

  Task ChunkAt(size_t chunk) const {
    const size_t band = chunk % bands_;
    return {chunk,
            band,
            EvenPiece(chunk / bands_, groups_, shape_.batch),
            EvenPiece(band, bands_, shape_.units),
            {0, shape_.channels}};
  }

  Range PixelsOf(const Task& task) const {
    const auto pixel = [&](size_t image, size_t unit) {
      return (image * shape_.units + unit) * shape_.unit_pixels;
    };
    return {pixel(task.images.begin, task.units.begin), pixel(task.images.end - 1, task.units.end)};
  }

 private:
  static constexpr double kTaskCost = 500'000;  // about ten microseconds
  static constexpr size_t kMostChunks = 64;
  static constexpr size_t kEnoughTasks = 16;

  size_t Lines() const { return DivideRoundingUp(shape_.channels, kLine); }

  Shape shape_;
  size_t groups_;  // of images
  size_t bands_;
  size_t blocks_;
};

// Calls visit(part, its first row in the patch) for parts of at most `most` pixels. None reaches
// across two images.
template <class Visit>
void ForEachPiece(const Patch& patch, size_t image_pixels, size_t most, const Visit& visit) {
  for (size_t begin = patch.pixels.begin; begin < patch.pixels.end;) {
    const size_t image = begin / image_pixels;
    const size_t stop = std::min((image + 1) * image_pixels, patch.pixels.end);
    const size_t length = DivideRoundingUp(stop - begin, DivideRoundingUp(stop - begin, most));
    for (; begin < stop; begin = std::min(begin + length, stop)) {
      visit(Patch{{begin, std::min(begin + length, stop)}, patch.channels},
            begin - patch.pixels.begin, image);
    }
  }
}

}  // namespace siluet::cpu

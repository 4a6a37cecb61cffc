#include "cpu/drivers.h"

#include <algorithm>
#include <array>

#include "runtime/parallel.h"
#include "runtime/strided.h"

namespace siluet::cpu {
namespace {

// In place, the lines to be written are in cache already.
bool ShouldStream(const Operands& operands, size_t output_bytes) {
  const bool in_place =
      operands.out == operands.x || operands.out == operands.grad || operands.out == operands.up;
  return !in_place && output_bytes >= kStreamingBytes;
}

// From here, the arrays overflow a core's own cache.
constexpr size_t kPrefetchingBytes = size_t{2} << 20;

// A page ahead in each input; and in the output, whose lines are read too unless it streams.
void LookAhead(Operands& operands) {
  const void* spare = operands.stream ? operands.x : operands.out;
  const auto ahead = [&](const void* array) {
    return Address(array != nullptr ? array : spare, 4096);
  };
  operands.upcoming = {ahead(operands.x), ahead(operands.grad), ahead(operands.up)};
}

// What is worth sharing at all is cut finer, so that the threads' shares come out even.
size_t Grain(size_t count, size_t element_size) {
  return (count * element_size <= kTaskBytes ? kTaskBytes : kTaskBytes * 3 / 16) / element_size;
}

// Part of one row of each matrix. Those with gaps between their columns go through a buffer.
class GatedRun {
 public:
  static constexpr size_t kBufferBytes = 4096;

  GatedRun(size_t row, size_t column, size_t count, size_t element_size)
      : row_(row), column_(column), count_(count), size_(element_size) {}

  void Compute(Kernel kernel, const GatedOperands& matrices, Operands operands, bool look_ahead) {
    operands.x = Read(matrices.gate, 0);
    operands.up = Read(matrices.up, 1);
    operands.grad = Read(matrices.grad, 2);
    operands.out = Open(matrices.out, 0);
    operands.grad_up = Open(matrices.grad_up, 1);
    if (look_ahead) LookAhead(operands);
    kernel(operands, 0, count_);
    Close(matrices.out, 0);
    Close(matrices.grad_up, 1);
  }

  static bool HasGaps(const auto& matrix) {
    return matrix.data != nullptr && matrix.column_stride != 1;
  }

 private:
  ptrdiff_t Bytes(size_t elements) const { return static_cast<ptrdiff_t>(elements * size_); }

  ptrdiff_t Offset(const auto& matrix) const {
    return Bytes(row_ * matrix.row_stride + column_ * matrix.column_stride);
  }

  const void* Read(const siluet_input_matrix& matrix, size_t buffer) {
    const char* start = static_cast<const char*>(matrix.data) + Offset(matrix);
    if (!HasGaps(matrix)) return start;
    CopyStrided(start, Bytes(matrix.column_stride), &buffers_[buffer], Bytes(1), count_, size_);
    return &buffers_[buffer];
  }

  void* Open(const siluet_output_matrix& matrix, size_t buffer) {
    if (HasGaps(matrix)) return &buffers_[buffer];
    return static_cast<char*>(matrix.data) + Offset(matrix);
  }

  void Close(const siluet_output_matrix& matrix, size_t buffer) {
    if (!HasGaps(matrix)) return;
    CopyStrided(&buffers_[buffer], Bytes(1), static_cast<char*>(matrix.data) + Offset(matrix),
                Bytes(matrix.column_stride), count_, size_);
  }

  size_t row_;
  size_t column_;
  size_t count_;
  size_t size_;
  alignas(64) std::array<std::array<char, kBufferBytes>, 3> buffers_;
};

}  // namespace

void RunElementwise(Kernel kernel, Operands operands, size_t count, size_t element_size,
                    const Executor* executor) {
  operands.stream = ShouldStream(operands, count * element_size);
  if (count * element_size >= kPrefetchingBytes) LookAhead(operands);
  ParallelFor(executor, count, Grain(count, element_size),
              [&](size_t begin, size_t end) { kernel(operands, begin, end); });
}

void RunGated(Kernel kernel, const GatedOperands& operands, const Executor* executor) {
  const siluet_glu& glu = operands.glu;
  const size_t size = ElementSize(glu.dtype);
  const size_t count = glu.rows * glu.width;
  const auto gaps = [](const auto&... matrices) { return (GatedRun::HasGaps(matrices) || ...); };
  const bool buffered =
      gaps(operands.grad, operands.gate, operands.up, operands.out, operands.grad_up);
  const size_t longest_run = buffered ? GatedRun::kBufferBytes / size : glu.width;

  Operands shared{.parameter = glu.parameter,
                  .grad = operands.grad.data,
                  .x = operands.gate.data,
                  .out = operands.out.data,
                  .up = operands.up.data,
                  .limit = glu.limit,
                  .up_offset = glu.up_offset};
  const size_t outputs = operands.direction == Direction::kBackward ? 2 : 1;
  shared.stream = !buffered && ShouldStream(shared, outputs * count * size);
  const bool look_ahead = !buffered && 2 * count * size >= kPrefetchingBytes;

  ParallelFor(executor, count, Grain(count, size), [&](size_t begin, size_t end) {
    for (size_t run = 0; begin < end; begin += run) {
      const size_t column = begin % glu.width;
      run = std::min({end - begin, glu.width - column, longest_run});
      GatedRun(begin / glu.width, column, run, size).Compute(kernel, operands, shared, look_ahead);
    }
  });
}

}  // namespace siluet::cpu

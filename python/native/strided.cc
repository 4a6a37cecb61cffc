#include "strided.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "runtime/errors.h"
#include "runtime/parallel.h"
#include "runtime/strided.h"
#include "siluet/siluet.hpp"

namespace siluet::python {
namespace {

constexpr ptrdiff_t kBlockBytes = 8192;

struct alignas(64) Block : std::array<char, kBlockBytes> {};

void Copy(Strided from, Strided to, ptrdiff_t count, ptrdiff_t element_size) {
  CopyStrided(from.data, from.stride, to.data, to.stride, static_cast<size_t>(count),
              static_cast<size_t>(element_size));
}

siluet_status RunContiguous(const StridedCall& call, char* grad, char* x, char* out,
                            ptrdiff_t count) {
  const auto n = static_cast<size_t>(count);
  return grad == nullptr
             ? siluet_forward(call.activation, call.parameter, call.dtype, x, out, n, nullptr)
             : siluet_backward(call.activation, call.parameter, call.dtype, grad, x, out, n,
                               nullptr);
}

// The inputs that are `direct` need no copy.
siluet_status RunInBlocks(const StridedCall& call, bool direct_grad, bool direct_x, ptrdiff_t begin,
                          ptrdiff_t end) {
  const ptrdiff_t size = call.element_size;
  const bool direct_out = call.out.stride == size;
  Block grad_block;
  Block x_block;
  for (ptrdiff_t i = begin; i < end; i += kBlockBytes / size) {
    const ptrdiff_t n = std::min(kBlockBytes / size, end - i);
    const auto gather = [&](Strided input, bool direct, Block& block) {
      if (direct) return input.From(i).data;
      // A broadcast gradient is the same in every block.
      if (i == begin || input.stride != 0 || !direct_out)
        Copy(input.From(i), {block.data(), size}, n, size);
      return block.data();
    };
    char* out = direct_out ? call.out.From(i).data : x_block.data();
    const siluet_status status = RunContiguous(call, gather(call.grad, direct_grad, grad_block),
                                               gather(call.x, direct_x, x_block), out, n);
    if (status != SILUET_OK) return status;
    if (!direct_out) Copy({out, size}, call.out.From(i), n, size);
  }
  return SILUET_OK;
}

// NumPy copies for most overlaps, but not where an input runs ahead of the output.
bool IsSameOrApart(Strided input, const StridedCall& call, ptrdiff_t count) {
  const Strided out = call.out;
  if (input.data == nullptr || (input.data == out.data && input.stride == out.stride)) return true;
  const auto extent = [&](Strided array) {
    const auto first = reinterpret_cast<intptr_t>(array.data);
    const intptr_t last = first + (count - 1) * array.stride;
    return std::pair(std::min(first, last), std::max(first, last) + call.element_size - 1);
  };
  return extent(input).second < extent(out).first || extent(out).second < extent(input).first;
}

}  // namespace

siluet_status Run(const StridedCall& call, ptrdiff_t count) {
  const ptrdiff_t size = call.element_size;
  const bool apart_grad = IsSameOrApart(call.grad, call, count);
  const bool apart_x = IsSameOrApart(call.x, call, count);
  const bool direct_grad = call.grad.data == nullptr || (apart_grad && call.grad.stride == size);
  const bool direct_x = apart_x && call.x.stride == size;
  if (direct_grad && direct_x && call.out.stride == size) {
    return RunContiguous(call, call.grad.data, call.x.data, call.out.data, count);
  }
  if (count * size <= static_cast<ptrdiff_t>(kTaskBytes) || !apart_grad || !apart_x ||
      call.out.stride == 0) {
    return RunInBlocks(call, direct_grad, direct_x, 0, count);
  }
  return StatusOf([&] {
    // Whatever would be refused is refused here, before anything is written.
    detail::check(RunContiguous(call, call.grad.data, call.x.data, call.out.data, 0));
    ParallelFor(nullptr, count, 4 * kBlockBytes / size, [&](size_t begin, size_t end) {
      RunInBlocks(call, direct_grad, direct_x, static_cast<ptrdiff_t>(begin),
                  static_cast<ptrdiff_t>(end));
    });
  });
}

}  // namespace siluet::python

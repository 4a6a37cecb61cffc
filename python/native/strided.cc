#include "strided.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "runtime/strided.h"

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

}  // namespace

siluet_status Run(const StridedCall& call, ptrdiff_t count) {
  const ptrdiff_t size = call.element_size;
  const bool direct_out = call.out.stride == size;
  // NumPy copies for most overlaps, but not where an input runs ahead of the output.
  const auto is_direct = [&](Strided input) {
    if (input.data == nullptr) return true;
    const ptrdiff_t distance = std::abs(input.data - call.out.data);
    return input.stride == size && (distance == 0 || distance >= count * size);
  };
  const bool direct_grad = is_direct(call.grad);
  const bool direct_x = is_direct(call.x);
  if (direct_grad && direct_x && direct_out) {
    return RunContiguous(call, call.grad.data, call.x.data, call.out.data, count);
  }

  Block grad_block;
  Block x_block;
  for (ptrdiff_t i = 0; i < count; i += kBlockBytes / size) {
    const ptrdiff_t n = std::min(kBlockBytes / size, count - i);
    const auto gather = [&](Strided input, bool direct, Block& block) {
      if (direct) return input.From(i).data;
      // A broadcast gradient is the same in every block.
      if (i == 0 || input.stride != 0 || !direct_out)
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

}  // namespace siluet::python

#pragma once

#include <cstddef>

#include "siluet/siluet.h"

namespace siluet::python {

struct Strided {
  char* data = nullptr;
  ptrdiff_t stride = 0;  // in bytes

  [[nodiscard]] Strided From(ptrdiff_t index) const { return {data + index * stride, stride}; }
};

// One run of a ufunc's inner loop.
struct StridedCall {
  siluet_activation activation;
  double parameter;
  siluet_dtype dtype;
  ptrdiff_t element_size;
  Strided grad;  // no data in a forward call
  Strided x;
  Strided out;
};

// Calls the contiguous kernels, directly where the layout allows and else a block at a time.
siluet_status Run(const StridedCall& call, ptrdiff_t count);

}  // namespace siluet::python

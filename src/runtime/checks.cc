#include "runtime/checks.h"

#include <cmath>
#include <cstdint>

namespace siluet {
namespace {

// Within these, a parameter and its low part are normal float32 numbers, even times 2^±60.
constexpr double kSmallestParameter = 1e-15;
constexpr double kLargestParameter = 1e15;

}  // namespace

void CheckActivation(siluet_activation activation, double parameter) {
  const siluet_activation_info* info = siluet_describe(activation);
  if (info == nullptr) Refuse("unknown activation number ", static_cast<unsigned>(activation));
  if (info->parameter == nullptr || parameter == 0) return;
  if (std::isnan(parameter)) Refuse(info->name, ": ", info->parameter, " is NaN");
  if (std::abs(parameter) < kSmallestParameter || std::abs(parameter) > kLargestParameter) {
    Refuse(info->name, ": ", info->parameter, " is ", parameter, ", but must be 0 or finite with a",
           " magnitude from ", kSmallestParameter, " to ", kLargestParameter);
  }
}

size_t CheckedElementSize(siluet_dtype dtype) {
  switch (dtype) {
    case SILUET_FLOAT64:
      return 8;
    case SILUET_FLOAT32:
      return 4;
    case SILUET_FLOAT16:
    case SILUET_BFLOAT16:
      return 2;
    default:
      Refuse("unknown dtype number ", static_cast<unsigned>(dtype));
  }
}

Array::Array(const char* name, const void* data, size_t count, size_t element_size)
    : name_(name), begin_(reinterpret_cast<uintptr_t>(data)), end_(begin_ + count * element_size) {
  if (count == 0) return;
  NotNull(name, data);
  if (count > PTRDIFF_MAX / sizeof(double)) Refuse(name, " cannot have ", count, " elements");
  if ((begin_ & (element_size - 1)) != 0) {
    Refuse(name, " is not aligned to its ", element_size, "-byte elements");
  }
}

void Array::CheckSameOrApart(const Array& input) const {
  if (begin_ != input.begin_ && begin_ < input.end_ && input.begin_ < end_) {
    Refuse(name_, " overlaps part of ", input.name_, ": pass the same array or a separate one");
  }
}

}  // namespace siluet

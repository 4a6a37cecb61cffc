#include "runtime/checks.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "runtime/operands.h"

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

void CheckProbability(double p) {
  if (std::isnan(p) || p < 0 || p > 1) Refuse("p is ", p, ", but must be from 0 to 1");
}

void CheckEps(double eps) {
  if (!std::isfinite(eps) || eps < 0)
    Refuse("eps is ", eps, ", but must be finite and not negative");
}

size_t CheckedElementSize(siluet_dtype dtype) {
  if (dtype >= SILUET_DTYPE_COUNT) Refuse("unknown dtype number ", static_cast<unsigned>(dtype));
  return ElementSize(dtype);
}

size_t CheckedCount(std::initializer_list<size_t> shape) {
  double estimate = 1;
  size_t count = 1;
  for (const size_t size : shape) {
    estimate *= static_cast<double>(size);
    count *= size;
  }
  if (estimate > 0x1p56) Refuse("an array cannot have ", estimate, " elements");
  return count;
}

Array::Array(const char* name, const void* data, Shape shape, size_t element_size)
    : name_(name),
      shape_(shape),
      element_size_(element_size),
      begin_(reinterpret_cast<uintptr_t>(data)),
      end_(begin_) {
  if (shape.rows == 0 || shape.width == 0) return;
  NotNull(name, data);
  if ((begin_ & (element_size - 1)) != 0) {
    Refuse(name, " is not aligned to its ", element_size, "-byte elements");
  }
  // A stride that is never taken means nothing.
  if (shape.width == 1) shape_.column_stride = 1;
  if (shape.rows == 1) shape_.row_stride = 0;
  end_ += element_size * (CheckedCount({shape.rows - 1, shape.row_stride}) +
                          CheckedCount({shape.width - 1, shape.column_stride}) + 1);
}

bool Array::SameLayout(const Array& other) const {
  return element_size_ == other.element_size_ && shape_.rows == other.shape_.rows &&
         shape_.width == other.shape_.width && shape_.row_stride == other.shape_.row_stride &&
         shape_.column_stride == other.shape_.column_stride;
}

bool Array::MayOverlap(const Array& other) const {
  if (std::max(begin_, other.begin_) >= std::min(end_, other.end_)) return false;
  if (!SameLayout(other)) return true;
  const size_t distance =
      (std::max(begin_, other.begin_) - std::min(begin_, other.begin_)) / element_size_;
  const size_t step = shape_.column_stride;
  const size_t last = (shape_.width - 1) * step;
  const bool interleaved = shape_.row_stride % step == 0 && distance % step != 0;
  const bool in_one_row = shape_.rows == 1 || distance + last < shape_.row_stride;
  const bool apart_in_row = distance > last || distance % step != 0;
  return !interleaved && !(in_one_row && apart_in_row);
}

void Array::CheckDistinctElements() const {
  const auto [rows, width, row_stride, column_stride] = shape_;
  if (begin_ == end_) return;
  if (column_stride == 0 || (rows > 1 && row_stride <= (width - 1) * column_stride)) {
    Refuse("the rows or columns of ", name_, " overlap one another");
  }
}

void Array::CheckSameOrApart(std::initializer_list<Array> inputs) const {
  CheckDistinctElements();
  for (const Array& input : inputs) {
    if ((begin_ != input.begin_ || !SameLayout(input)) && MayOverlap(input)) {
      Refuse(name_, " overlaps part of ", input.name_, ": pass the same array or a separate one");
    }
  }
}

void Array::CheckApart(std::initializer_list<Array> others) const {
  CheckDistinctElements();
  for (const Array& other : others) {
    if (MayOverlap(other)) Refuse(name_, " overlaps ", other.name_);
  }
}

}  // namespace siluet

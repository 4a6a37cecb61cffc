// Argument checks. Each throws std::invalid_argument with the cause.
#pragma once

#include <cstddef>
#include <initializer_list>

#include "runtime/errors.h"
#include "siluet/siluet.h"

namespace siluet {

template <class T>
T* NotNull(const char* name, T* pointer) {
  if (pointer == nullptr) Refuse(name, " is a null pointer");
  return pointer;
}

void CheckActivation(siluet_activation activation, double parameter);

void CheckProbability(double p);

void CheckEps(double eps);

size_t CheckedElementSize(siluet_dtype dtype);

// The product of a shape's sizes, if an array of doubles that large could exist.
size_t CheckedCount(std::initializer_list<size_t> shape);

// An argument's place in memory. An empty one may be anywhere.
class Array {
 public:
  struct Shape {
    size_t rows;
    size_t width;
    size_t row_stride;
    size_t column_stride;
  };

  Array(const char* name, const void* data, size_t count, size_t element_size)
      : Array(name, data, {1, count, 0, 1}, element_size) {}
  Array(const char* name, const void* data, Shape shape, size_t element_size);

  // Empty if the pointer is null.
  static Array Optional(const char* name, const void* data, size_t count, size_t element_size) {
    return {name, data, data != nullptr ? count : 0, element_size};
  }

  // An output may be an input, element for element, but not overlap it otherwise.
  void CheckSameOrApart(std::initializer_list<Array> inputs) const;
  void CheckApart(std::initializer_list<Array> others) const;

 private:
  [[nodiscard]] bool SameLayout(const Array& other) const;
  [[nodiscard]] bool MayOverlap(const Array& other) const;
  void CheckDistinctElements() const;

  const char* name_;
  Shape shape_;
  size_t element_size_;
  uintptr_t begin_;
  uintptr_t end_;
};

}  // namespace siluet

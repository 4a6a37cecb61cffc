// Argument checks. Each throws std::invalid_argument with the cause.
#pragma once

#include <cstddef>

#include "runtime/errors.h"
#include "siluet/siluet.h"

namespace siluet {

template <class T>
T* NotNull(const char* name, T* pointer) {
  if (pointer == nullptr) Refuse(name, " is a null pointer");
  return pointer;
}

void CheckActivation(siluet_activation activation, double parameter);

size_t CheckedElementSize(siluet_dtype dtype);

// An argument's place in memory.
class Array {
 public:
  Array(const char* name, const void* data, size_t count, size_t element_size);

  // An output may be an input, element for element, but not overlap it otherwise.
  void CheckSameOrApart(const Array& input) const;

 private:
  const char* name_;
  uintptr_t begin_;
  uintptr_t end_;
};

}  // namespace siluet

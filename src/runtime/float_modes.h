#pragma once

#if defined(__SSE2__) || defined(_M_X64)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace siluet {

// For its lifetime, this thread rounds to nearest, keeps subnormals and traps nothing, as the error
// bounds assume. The exception flags are put back too: a kernel raises them in lanes that it then
// discards, and NumPy would report those as the caller's errors.
class DefaultFloatModes {
 public:
  DefaultFloatModes(const DefaultFloatModes&) = delete;
  DefaultFloatModes& operator=(const DefaultFloatModes&) = delete;

#if defined(__SSE2__) || defined(_M_X64)
  // <cfenv> would also save the x87 unit, which takes longer than a small call.
  DefaultFloatModes() {
    if ((saved_ & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK) _mm_setcsr(_MM_MASK_MASK);
  }
  ~DefaultFloatModes() {
    if (_mm_getcsr() != saved_) _mm_setcsr(saved_);
  }

 private:
  unsigned saved_ = _mm_getcsr();
#else
  DefaultFloatModes() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatModes() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace siluet

#pragma once

#if defined(__SSE2__) || defined(_M_X64)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace siluet {

// For its lifetime, this thread rounds to nearest, keeps subnormals and traps nothing, as the error
// bounds assume.
class DefaultFloatModes {
 public:
  DefaultFloatModes(const DefaultFloatModes&) = delete;
  DefaultFloatModes& operator=(const DefaultFloatModes&) = delete;

#if defined(__SSE2__) || defined(_M_X64)
  // <cfenv> would also save the x87 unit, which takes longer than a small call.
  DefaultFloatModes() {
    if (Unusual()) _mm_setcsr(_MM_MASK_MASK);
  }
  ~DefaultFloatModes() {
    if (Unusual()) _mm_setcsr(saved_);
  }

 private:
  [[nodiscard]] bool Unusual() const { return (saved_ & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK; }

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

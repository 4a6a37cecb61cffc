// The loops that GCC's other scheduling algorithm makes a tenth faster with sixteen registers. It
// slows the rest as much, so these have a file of their own, which defines SILUET_EXTERN as empty.

#if HWY_TARGET == HWY_AVX2
namespace siluet::SILUET_TARGET {

#define SILUET_RESCHEDULED(Formula)                                                             \
  SILUET_EXTERN template void Loop<Formula, float, Task::kForward, false>::Run(const Operands&, \
                                                                               size_t, size_t)
SILUET_RESCHEDULED(Elu);
SILUET_RESCHEDULED(Selu);
SILUET_RESCHEDULED(GeluFast);
#undef SILUET_RESCHEDULED

}  // namespace siluet::SILUET_TARGET
#endif

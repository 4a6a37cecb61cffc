#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <cfenv>
#include <cmath>
#include <vector>

#ifdef __SSE2__
#include <pmmintrin.h>
#endif

#include "cpp/support.h"
#include "siluet/fused.hpp"

namespace siluet::testing {
namespace {

TEST(Api, GivesTheWorkedExample) {
  const std::array<double, 5> x{-4, -1.28, 0, 1, 4};
  const std::array<double, 5> ones{1, 1, 1, 1, 1};
  const std::array values{-0.0719, -0.2785, 0.0, 0.7311, 3.9281};
  const std::array slopes{-0.0527, -0.0003, 0.5, 0.9277, 1.0527};
  std::array<double, 5> out{};
  silu(x, out);
  for (size_t i = 0; i < x.size(); ++i) EXPECT_NEAR(out[i], values[i], 5e-5);
  silu_backward(ones, x, std::span(out));
  for (size_t i = 0; i < x.size(); ++i) EXPECT_NEAR(out[i], slopes[i], 5e-5);
  relu_backward(ones, x, out);
  EXPECT_EQ(out, (std::array<double, 5>{0, 0, 0, 1, 1}));
}

TEST(Api, PassesParametersAndTheirDefaults) {
  const std::array x{-2.0};
  std::array<double, 1> out{};
  leaky_relu(x, out);
  EXPECT_EQ(out[0], -0.02);
  leaky_relu(x, out, 0.5);
  EXPECT_EQ(out[0], -1);
  forward(Activation::named("leaky_relu"), x, out);
  EXPECT_EQ(out[0], -0.02);
  gelu(x, out, Approximate::tanh);
  EXPECT_NEAR(out[0], -0.0454023059, 1e-10);
  gelu(x, out, Approximate::fast);
  EXPECT_NEAR(out[0], -0.0455002639, 0x1p-20);
}

TEST(Api, TellsTheSixteenBitTypesApart) {
  std::array half{float16{0x3C00}};
  silu(half, half);
  EXPECT_EQ(half[0].bits, 0x39D9);
  std::array brain{bfloat16{0x3F80}};
  silu(brain, brain);
  EXPECT_EQ(brain[0].bits, 0x3F3B);
}

TEST(Api, AcceptsEmptyArrays) {
  EXPECT_EQ(siluet_backward(SILUET_GELU, 0, SILUET_FLOAT16, nullptr, nullptr, nullptr, 0, nullptr),
            SILUET_OK);
}

TEST(Api, NamesTheCauseAndWritesNothing) {
  const std::vector<float> x(4, 1);
  const std::vector<float> shorter(3);
  std::vector<float> out(4, 7);
  const std::span<float> whole(out);
  const Executor broken{};
  EXPECT_TRUE(Refuses([&] { silu(shorter, out); }, "out has 4 elements, but needs 3"));
  EXPECT_TRUE(Refuses([&] { silu_backward(shorter, x, out); }, "grad has 3 elements"));
  EXPECT_TRUE(Refuses([&] { swish(x, out, NAN); }, "swish: beta is NaN"));
  EXPECT_TRUE(Refuses([&] { elu(x, out, INFINITY); }, "elu: alpha is inf"));
  EXPECT_TRUE(Refuses([&] { leaky_relu(x, out, 1e-20); }, "from 1e-15 to 1e+15"));
  EXPECT_TRUE(Refuses([&] { silu(whole.first(3), whole.last(3)); }, "out overlaps part of x"));
  EXPECT_TRUE(Refuses([&] { silu_backward(whole.last(3), shorter, whole.first(3)); }, "of grad"));
  EXPECT_TRUE(Refuses([&] { Activation::named("sillu"); }, "'sillu'; choose from silu, swish"));
  EXPECT_TRUE(Refuses([&] { forward(SILUET_ACTIVATION_COUNT, x, out); }, "unknown activation"));
  EXPECT_TRUE(Refuses([&] { silu(x, out, &broken); }, "run is a null pointer"));
  EXPECT_TRUE(Refuses([&] { set_num_threads(0); }, "at least 1"));

  const auto call = [&](siluet_dtype dtype, const void* input, size_t count) {
    return [=] {
      detail::check(siluet_forward(SILUET_SILU, 0, dtype, input, whole.data(), count, nullptr));
    };
  };
  const char* misaligned = reinterpret_cast<const char*>(x.data()) + 1;
  EXPECT_TRUE(Refuses(call(SILUET_DTYPE_COUNT, x.data(), 4), "unknown dtype"));
  EXPECT_TRUE(Refuses(call(SILUET_FLOAT32, nullptr, 4), "x is a null pointer"));
  EXPECT_TRUE(Refuses(call(SILUET_FLOAT32, misaligned, 2), "x is not aligned"));
  EXPECT_TRUE(Refuses(call(SILUET_FLOAT32, x.data(), SIZE_MAX), "cannot have"));
  EXPECT_EQ(out, std::vector<float>(4, 7));
}

TEST(Api, ReachesPastThirtyTwoBitOffsets) {
  constexpr size_t kCount = size_t{131073} * 32768;
  void* memory = mmap(nullptr, kCount * sizeof(float16), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  const std::span x(static_cast<float16*>(memory), kCount);
  const Executor last_task_only{.run = [](void*, int64_t count, siluet_tasks tasks,
                                          void* job) { tasks(count - 1, count, job); },
                                .context = nullptr};
  const auto expect_last = [&](uint16_t bits) {
    EXPECT_EQ(x.back().bits, bits);
    EXPECT_EQ(x[(kCount - 1) % (size_t{1} << 32)].bits, 0);
  };
  sigmoid(x, x, &last_task_only);
  expect_last(0x3800);  // 1/2
  glu({SILUET_RELU}, x, x, x, &last_task_only);
  expect_last(0x3400);  // 1/4
  dropout(SILUET_TANH, {.p = 0, .seed = 0}, x, x, &last_task_only);
  expect_last(0x33D6);  // tanh(1/4)
  const std::vector<float> weight(32768, 2);
  Norm<float16>{.batch = 1,
                .channels = 32768,
                .spatial = 131073,
                .weight = weight,
                .executor = &last_task_only}
      .infer(x, x);
  expect_last(0x37D6);
  munmap(memory, x.size_bytes());
}

TEST(Api, IgnoresAndKeepsTheCallersFloatingPointModes) {
  auto x = Normal<float>(1000, 1);
  x[0] = -100;  // a subnormal result
  x[1] = 1e-40F;
  std::vector<float> expected(x.size());
  swish(x, expected, 0.9);

  std::fenv_t original{};
  std::fegetenv(&original);
  std::fesetround(FE_UPWARD);
#ifdef __SSE2__
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
  const unsigned modes = _mm_getcsr() & ~_MM_EXCEPT_MASK;
#endif
  swish(x, x, 0.9);
#ifdef __SSE2__
  EXPECT_EQ(_mm_getcsr() & ~_MM_EXCEPT_MASK, modes);
#endif
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetenv(&original);
  EXPECT_TRUE(SameBits(x, expected));
}

TEST(Api, KeepsTheCallersExceptionFlags) {
  std::array<float, 4> x{NAN, -INFINITY, -200, 1e-40F};
  std::feclearexcept(FE_ALL_EXCEPT);
  std::feraiseexcept(FE_DIVBYZERO);
  silu(x, x);
  EXPECT_EQ(std::fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT), FE_DIVBYZERO);
}

}  // namespace
}  // namespace siluet::testing

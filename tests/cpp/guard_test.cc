// Arrays that end, or start, at a page that may not be touched. Sanitizers miss masked accesses.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "accuracy/measure.h"
#include "cpp/support.h"
#include "siluet/conv.h"
#include "siluet/dense.h"
#include "siluet/fused.h"

namespace siluet::accuracy {
namespace {

using testing::Normal;
using testing::SameBits;

// Hands out copies of arrays: in ordinary memory, or against a guard page at one end.
class Memory {
 public:
  enum Kind : uint8_t { kOrdinary, kGuardBefore, kGuardAfter };

  explicit Memory(Kind kind) : kind_(kind) {}

  template <class T>
  T* Random(size_t count) {
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t bytes = count * sizeof(T);
    const size_t inner = DivideRoundingUp(bytes + 256, page) * page;
    auto* start = static_cast<char*>(
        mmap(nullptr, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mappings_.emplace_back(start, [=](char* data) { munmap(data, inner + 2 * page); });
    mprotect(start + page, inner, PROT_READ | PROT_WRITE);
    char* data = start + page +
                 (kind_ == kGuardAfter ? inner - bytes
                  : kind_ == kOrdinary ? 128
                                       : 0);
    std::ranges::copy(Normal<T>(count, mappings_.size()), reinterpret_cast<T*>(data));
    arrays_.emplace_back(data, bytes);
    return reinterpret_cast<T*>(data);
  }

  [[nodiscard]] bool Equals(const Memory& other) const {
    return std::ranges::equal(arrays_, other.arrays_,
                              [](auto a, auto b) { return SameBits(a, b); });
  }

 private:
  Kind kind_;
  std::vector<std::shared_ptr<char>> mappings_;
  std::vector<std::span<char>> arrays_;
};

template <class Call>
void ExpectToStayInside(const Call& call) {
  for (const size_t count : {1, 3, 15, 17, 33, 67, 95, 130, 193, 3079}) {
    Memory ordinary(Memory::kOrdinary);
    call(ordinary, count);
    for (const Memory::Kind kind : {Memory::kGuardBefore, Memory::kGuardAfter}) {
      Memory guarded(kind);
      call(guarded, count);
      ASSERT_TRUE(guarded.Equals(ordinary)) << count;
    }
  }
}

template <class T>
class GuardPages : public ::testing::Test {};
TYPED_TEST_SUITE(GuardPages, testing::AllTypes);

TYPED_TEST(GuardPages, AroundTheLoopOnEveryTarget) {
  for (const cpu::Target& target : SupportedTargets()) {
    for (const auto find : {target.kernel, target.gated_kernel}) {
      for (const Direction direction : kDirections) {
        ExpectToStayInside([&](Memory& memory, size_t count) {
          const auto array = [&] { return memory.Random<TypeParam>(count); };
          find(SILUET_GELU, kDtype<TypeParam>, direction)(
              {.grad = array(), .x = array(), .out = array(), .up = array(), .grad_up = array()}, 0,
              count);
        });
      }
    }
  }
}

TYPED_TEST(GuardPages, AroundDropout) {
  ExpectToStayInside([](Memory& memory, size_t count) {
    const siluet_dropout dropout{SILUET_SELU, 0, kDtype<TypeParam>, 0.3, true, 1, 0, nullptr};
    const auto* x = memory.Random<TypeParam>(count);
    auto* out = memory.Random<TypeParam>(count);
    EXPECT_EQ(siluet_dropout_forward(&dropout, x, out, count, nullptr), SILUET_OK);
    EXPECT_EQ(siluet_dropout_backward(&dropout, out, x, out, count, nullptr), SILUET_OK);
  });
}

// Forward and backward, on a norm of which only the shape and the join are set.
template <class T>
void RunNorm(Memory& memory, siluet_joined_norm joined) {
  using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
  siluet_norm& norm = joined.norm;
  const auto array = [&] { return memory.Random<T>(norm.batch * norm.channels * norm.spatial); };
  norm.dtype = kDtype<T>;
  norm.eps = 1e-5;
  const size_t statistics = norm.groups == 0 ? norm.channels : norm.batch;
  norm.weight = memory.Random<Wide>(norm.channels);
  norm.bias = memory.Random<Wide>(norm.channels);
  norm.mean = memory.Random<Wide>(statistics);
  norm.variance = memory.Random<Wide>(statistics);
  if (joined.join != SILUET_NO_JOIN) joined.other = array();
  if (joined.join == SILUET_ADD_THEN_NORM) {
    joined.sum = array();
    joined.grad_sum = array();
  } else if (joined.join != SILUET_NO_JOIN) {
    joined.grad_other = array();
  }
  size_t bytes = 0;
  ASSERT_EQ(siluet_joined_norm_workspace_size(&joined, nullptr, &bytes), SILUET_OK);
  norm.workspace = memory.Random<double>(bytes / sizeof(double));
  const T* x = array();
  T* out = array();
  auto* grad_weight = memory.Random<Wide>(norm.channels);
  auto* grad_bias = memory.Random<Wide>(norm.channels);
  EXPECT_EQ(siluet_joined_norm_forward(&joined, x, out, nullptr), SILUET_OK);
  EXPECT_EQ(siluet_joined_norm_backward(&joined, out, x, out, grad_weight, grad_bias, nullptr),
            SILUET_OK);
}

TYPED_TEST(GuardPages, AroundNormalization) {
  for (const int form : {0, 1, 2, 3, 4, 5, 6, 7}) {
    for (const siluet_join join : {SILUET_NO_JOIN, SILUET_NORM_THEN_ADD}) {
      ExpectToStayInside([&](Memory& memory, size_t count) {
        siluet_joined_norm joined{};
        joined.join = join;
        joined.norm.batch = 2;
        joined.norm.channels = (form & 1) != 0 ? count : 3;
        joined.norm.spatial = (form & 1) != 0 ? 1 : count;
        joined.norm.channels_last = (form & 2) != 0;
        joined.norm.groups = form / 4;
        RunNorm<TypeParam>(memory, joined);
      });
    }
  }
}

TYPED_TEST(GuardPages, AroundTheJoinsOfRmsNorm) {
  for (const auto join : {SILUET_ADD_THEN_NORM, SILUET_GATE_THEN_NORM, SILUET_NORM_THEN_GATE}) {
    ExpectToStayInside([&](Memory& memory, size_t count) {
      siluet_joined_norm joined{};
      joined.rms = true;
      joined.join = join;
      joined.norm.batch = 2;
      joined.norm.channels = count;
      joined.norm.spatial = joined.norm.groups = 1;
      RunNorm<TypeParam>(memory, joined);
    });
  }
}

// Forward and backward, with an input in two parts and every array that a stage can have.
template <class T>
void RunConv(Memory& memory, siluet_conv conv, size_t channels) {
  const size_t pixels = conv.batch * conv.height * conv.width;
  const bool is_depthwise = conv.kind == SILUET_CONV_DEPTHWISE;
  const size_t outputs = conv.kind == SILUET_CONV_POINTWISE ? conv.out_channels : channels + 2;
  const auto length = [&](size_t of) { return is_depthwise ? (of - 1) / conv.stride + 1 : of; };
  const size_t out_size = conv.batch * length(conv.height) * length(conv.width) * outputs;
  const auto floats = [&](size_t count) { return memory.Random<float>(count); };
  const auto images = [&](size_t count) { return memory.Random<T>(pixels * count); };
  const std::array x{siluet_conv_part{images(2), 2, 0},
                     siluet_conv_part{images(channels), channels, 0}};
  const std::array<void*, 2> of_x{images(2), images(channels)};
  channels += 2;

  float* variance = floats(channels);
  std::fill_n(variance, channels, 2);
  const siluet_conv_stage before{SILUET_SILU,
                                 0,
                                 1e-5,
                                 floats(channels),
                                 variance,
                                 floats(channels),
                                 floats(channels),
                                 floats(conv.batch * channels),
                                 images(channels),
                                 0,
                                 conv.stride == 1};
  conv.dtype = kDtype<T>;
  conv.before = &before;
  const size_t kernel_size = channels * (is_depthwise ? conv.size * conv.size : outputs);
  const bool convolves = conv.kind != SILUET_CONV_NONE;
  const auto of_convolution = [&](size_t count) { return convolves ? floats(count) : nullptr; };
  conv.kernel = of_convolution(kernel_size);
  conv.bias = of_convolution(outputs);
  const siluet_conv_results results{memory.Random<T>(out_size), floats(outputs), floats(outputs),
                                    floats(conv.batch * outputs)};
  const siluet_conv_result_gradients given{memory.Random<T>(out_size), 0, floats(outputs),
                                           floats(outputs), floats(conv.batch * outputs)};
  const siluet_conv_gradients wanted{of_x.data(),
                                     conv.stride == 2,
                                     of_convolution(kernel_size),
                                     of_convolution(outputs),
                                     floats(channels),
                                     floats(channels),
                                     floats(channels),
                                     floats(channels),
                                     floats(conv.batch * channels),
                                     images(channels)};
  EXPECT_EQ(siluet_conv_forward(&conv, x.data(), 2, &results, nullptr), SILUET_OK);
  EXPECT_EQ(siluet_conv_backward(&conv, x.data(), 2, &results, &given, &wanted, nullptr),
            SILUET_OK);
}

TYPED_TEST(GuardPages, AroundTheConvolutionBlock) {
  if (sizeof(TypeParam) > sizeof(float)) return;
  for (const auto kind : {SILUET_CONV_NONE, SILUET_CONV_DEPTHWISE, SILUET_CONV_POINTWISE}) {
    for (const size_t stride : {1, 2}) {
      ExpectToStayInside([&](Memory& memory, size_t count) {
        siluet_conv conv{};
        conv.kind = kind;
        conv.batch = 2;
        conv.height = count % 4 + 1;
        conv.width = count % 9 + 1;
        conv.out_channels = count % 70 + 1;
        conv.size = count % 6 + 2;
        conv.stride = stride;
        conv.pad_top = conv.pad_right = conv.size / 2;
        conv.pad_bottom = conv.pad_left = (conv.size - 1) / 2;
        RunConv<TypeParam>(memory, conv, count % 200);
      });
    }
  }
}

TEST(GuardPagesOfFloats, AroundADenseLayer) {
  ExpectToStayInside([](Memory& memory, size_t count) {
    const auto array = [&](size_t size) { return memory.Random<float>(size); };
    const size_t rows = count % 11 + 1;
    const size_t outputs = count % 70 + 1;
    const siluet_dense dense{SILUET_SELU,    0,   rows, count, outputs, array(count * outputs),
                             array(outputs), 0.1, true, 1,     0};
    const float* x = array(rows * count);
    float* out = array(rows * outputs);
    float* slope = array(rows * outputs);
    EXPECT_EQ(siluet_dense_forward(&dense, x, out, slope, nullptr), SILUET_OK);
    const siluet_dense_gradients gradients{slope, array(rows * count), array(count * outputs),
                                           array(outputs)};
    EXPECT_EQ(siluet_dense_backward(&dense, out, x, slope, gradients, nullptr), SILUET_OK);
  });
}

}  // namespace
}  // namespace siluet::accuracy

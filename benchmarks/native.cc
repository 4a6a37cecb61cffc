// Calls to time from C++, with no Python between their repeats: siluet's, the peers' and memcpy.

#include <array>
#include <cstring>
#include <dnnl.hpp>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>

#include "siluet/dense.h"
#include "siluet/fused.hpp"
#include "siluet/siluet.hpp"

namespace {

using Job = std::function<void()>;
using Memory = dnnl::memory;

const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);

Job* Execution(const dnnl::primitive& primitive, const std::unordered_map<int, Memory>& arguments) {
  return new Job([=, stream = dnnl::stream(kEngine)]() mutable {
    primitive.execute(stream, arguments);
    stream.wait();
  });
}

}  // namespace

extern "C" {

void repeat(const Job* job, int times) {
  for (int i = 0; i < times; ++i) (*job)();
}

Job* copy(const void* x, void* out, size_t bytes) {
  return new Job([=] { std::memcpy(out, x, bytes); });
}

// Here and below, a null `grad` means forward.
Job* siluet_elementwise(const char* name, siluet_dtype dtype, size_t count, const void* grad,
                        const void* x, void* out) {
  return new Job([=, f = siluet::Activation::named(name)] {
    siluet::detail::check(
        grad == nullptr
            ? siluet_forward(f.kind, f.parameter, dtype, x, out, count, nullptr)
            : siluet_backward(f.kind, f.parameter, dtype, grad, x, out, count, nullptr));
  });
}

Job* siluet_swiglu(size_t count, const float* gate, const float* up, float* out) {
  return new Job([=] { siluet::swiglu({gate, count}, {up, count}, std::span(out, count)); });
}

// ggml's kernels come as addresses, since its package has no files for CMake.
Job* ggml_silu(void (*kernel)(int, float*, const float*), int count, const float* x, float* out) {
  return new Job([=] { kernel(count, out, x); });
}

Job* ggml_swiglu(void (*kernel)(int, float*, const float*, const float*), int count,
                 const float* gate, const float* up, float* out) {
  return new Job([=] { kernel(count, out, gate, up); });
}

// Null where oneDNN has no kernel but its reference code.
Job* onednn_elementwise(const char* name, float alpha, float beta, siluet_dtype dtype,
                        int64_t count, void* grad, void* x, void* out) try {
  using enum dnnl::algorithm;
  using Type = Memory::data_type;
  static const std::map<std::string, dnnl::algorithm> algorithms{
      {"swish", eltwise_swish},         {"gelu_erf", eltwise_gelu_erf},
      {"gelu_tanh", eltwise_gelu_tanh}, {"elu", eltwise_elu},
      {"relu", eltwise_relu},           {"clip", eltwise_clip_v2},
      {"hardswish", eltwise_hardswish}, {"hardsigmoid", eltwise_hardsigmoid},
      {"logistic", eltwise_logistic},   {"tanh", eltwise_tanh},
      {"soft_relu", eltwise_soft_relu}, {"mish", eltwise_mish}};

  const dnnl::algorithm algorithm = algorithms.at(name);
  const Type type = std::array{Type::f32, Type::f64, Type::f16, Type::bf16}[dtype];
  const Memory::desc layout({count}, type, Memory::format_tag::a);
  const auto at = [&](void* data) { return Memory(layout, kEngine, data); };
  const dnnl::eltwise_forward::primitive_desc forward(kEngine, dnnl::prop_kind::forward_training,
                                                      algorithm, layout, layout, alpha, beta);
  if (std::string(forward.impl_info_str()).starts_with("ref")) return nullptr;
  if (grad == nullptr) {
    return Execution(dnnl::eltwise_forward(forward),
                     {{DNNL_ARG_SRC, at(x)}, {DNNL_ARG_DST, at(out)}});
  }
  return Execution(
      dnnl::eltwise_backward({kEngine, algorithm, layout, layout, layout, alpha, beta, forward}),
      {{DNNL_ARG_SRC, at(x)}, {DNNL_ARG_DIFF_DST, at(grad)}, {DNNL_ARG_DIFF_SRC, at(out)}});
} catch (const dnnl::error&) {
  return nullptr;
}

Job* siluet_product(size_t rows, size_t inputs, size_t outputs, const float* x, const float* weight,
                    float* out) {
  siluet_dense dense{};
  dense.activation = SILUET_IDENTITY;
  dense.rows = rows;
  dense.inputs = inputs;
  dense.outputs = outputs;
  dense.weight = weight;
  return new Job(
      [=] { siluet::detail::check(siluet_dense_forward(&dense, x, out, nullptr, nullptr)); });
}

// The weights are plain on both sides, since training changes them between products.
Job* onednn_product(int64_t rows, int64_t inputs, int64_t outputs, float* x, float* weight,
                    float* out) {
  const auto matrix = [](int64_t height, int64_t width, float* data) {
    return Memory({{height, width}, Memory::data_type::f32, Memory::format_tag::ab}, kEngine, data);
  };
  const Memory left = matrix(rows, inputs, x);
  const Memory right = matrix(inputs, outputs, weight);
  const Memory result = matrix(rows, outputs, out);
  return Execution(dnnl::matmul({kEngine, left.get_desc(), right.get_desc(), result.get_desc()}),
                   {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, result}});
}

}  // extern "C"

// oneDNN's float32 elementwise primitives, prepared once so that only their execution is timed.

#include <dnnl.hpp>
#include <map>
#include <string>
#include <unordered_map>

namespace {

struct Prepared {
  dnnl::stream stream;
  dnnl::primitive primitive;
  std::unordered_map<int, dnnl::memory> arguments;
};

}  // namespace

// A null `grad` means forward.
extern "C" Prepared* prepare(const char* name, float alpha, float beta, int64_t count, float* grad,
                             float* x, float* out) {
  using enum dnnl::algorithm;
  static const std::map<std::string, dnnl::algorithm> algorithms{
      {"swish", eltwise_swish},         {"gelu_erf", eltwise_gelu_erf},
      {"gelu_tanh", eltwise_gelu_tanh}, {"elu", eltwise_elu},
      {"relu", eltwise_relu},           {"clip", eltwise_clip_v2},
      {"hardswish", eltwise_hardswish}, {"hardsigmoid", eltwise_hardsigmoid},
      {"logistic", eltwise_logistic},   {"tanh", eltwise_tanh},
      {"soft_relu", eltwise_soft_relu}, {"mish", eltwise_mish}};
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);

  const dnnl::algorithm algorithm = algorithms.at(name);
  const dnnl::memory::desc layout({count}, dnnl::memory::data_type::f32,
                                  dnnl::memory::format_tag::a);
  const auto memory = [&](float* data) { return dnnl::memory(layout, engine, data); };
  const dnnl::eltwise_forward::primitive_desc forward(engine, dnnl::prop_kind::forward_training,
                                                      algorithm, layout, layout, alpha, beta);
  if (grad == nullptr) {
    return new Prepared{dnnl::stream(engine),
                        dnnl::eltwise_forward(forward),
                        {{DNNL_ARG_SRC, memory(x)}, {DNNL_ARG_DST, memory(out)}}};
  }
  const dnnl::eltwise_backward::primitive_desc backward(engine, algorithm, layout, layout, layout,
                                                        alpha, beta, forward);
  return new Prepared{dnnl::stream(engine),
                      dnnl::eltwise_backward(backward),
                      {{DNNL_ARG_SRC, memory(x)},
                       {DNNL_ARG_DIFF_DST, memory(grad)},
                       {DNNL_ARG_DIFF_SRC, memory(out)}}};
}

extern "C" void execute(Prepared* prepared) {
  prepared->primitive.execute(prepared->stream, prepared->arguments);
  prepared->stream.wait();
}

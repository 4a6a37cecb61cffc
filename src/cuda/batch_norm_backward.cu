// BatchNorm's gradients. Both kernels recompute the activation's input from the block's.

#include "cuda/batch_norm.h"

namespace siluet::cuda {
namespace {

template <class P>
struct GradientSource {
  using V = typename P::V;

  GradientSource(const siluet_norm& norm, GradientInputs gradient_inputs)
      : activation(norm.activation, norm.parameter), arrays(norm), inputs(gradient_inputs) {}

  // Calls use(cursor, dz, x, coefficients), where dz is the gradient before the activation.
  SILUET_INLINE void ForEachPack(const auto& walk, unsigned block, unsigned thread,
                                 const auto& use) const {
    const auto channel =
        walk.ByLane(block, thread, [&](size_t c) { return CoefficientsOf<V>(arrays, c); });
    const auto load = [&](const auto& at) {
      return std::array{P::Load(inputs.x, walk.Offset(block, at), at.Here()),
                        P::Load(inputs.grad, walk.Offset(block, at), at.Here())};
    };
    Traverse(walk.Start(block, thread), load, [&](const auto& at, const auto& packs) {
      const auto x = P::Widen(packs[0]);
      const auto z = P::Each([&](unsigned i) { return channel[i].Normalize(x[i]); });
      use(at, activation.Backward(P::Widen(packs[1]), z), x, channel);
    });
  }

  AnyActivation<P> activation;
  NormArrays<float> arrays;
  GradientInputs inputs;
};

// Lanes past a short pack have a gradient of zero.
template <class P>
struct GradientTerms {
  SILUET_INLINE auto operator()(const auto& walk, unsigned block, unsigned thread) const {
    typename P::Values plain{};
    typename P::Values weighted{};
    source.ForEachPack(
        walk, block, thread, [&](const auto&, const auto& dz, const auto& x, const auto& channel) {
          plain = P::Each([&](unsigned i) { return Add(plain[i], dz[i]); });
          weighted = P::Each(
              [&](unsigned i) { return MulAdd(dz[i], Sub(x[i], channel[i].mean), weighted[i]); });
        });
    return P::Each([&](unsigned i) { return Sums{plain[i].lane, weighted[i].lane}; });
  }

  GradientSource<P> source;
};

struct SetParameterGradients {
  SILUET_INLINE void operator()(size_t channel, Sums sums) const {
    static_cast<float*>(gradients.bias)[channel] = static_cast<float>(sums.plain);
    static_cast<float*>(gradients.weight)[channel] =
        static_cast<float>(sums.weighted * arrays.InverseDeviation(channel));
  }

  NormArrays<float> arrays;
  ParameterGradients gradients;
};

template <class P, class Walk>
struct InputGradientBody {
  using V = typename P::V;

  SILUET_INLINE void operator()(unsigned block, unsigned thread) const {
    const auto feedback = walk.ByLane(block, thread, [&](size_t c) -> Feedback<V> {
      const auto [slope, offset] =
          source.arrays.BatchFeedback(c, sums.weight, sums.bias, per_value);
      return {{slope}, {offset}};
    });
    source.ForEachPack(walk, block, thread,
                       [&](const auto& at, const auto& dz, const auto& x, const auto& channel) {
                         const auto dx = P::Each([&](unsigned i) {
                           return InputGradient(dz[i], x[i], channel[i].mean, channel[i].scale,
                                                feedback[i]);
                         });
                         P::Store(dx, grad_x, walk.Offset(block, at), at.Here());
                       });
  }

  GradientSource<P> source;
  Walk walk;
  ParameterGradients sums;
  float per_value;
  void* grad_x;
};

}  // namespace

void DeviceBackend::BatchParameterGradients(const siluet_norm& norm, GradientInputs inputs,
                                            ParameterGradients gradients,
                                            const Executor* executor) const {
  WithWalk(norm, ArePackAligned(inputs.grad, inputs.x), [&]<class P>(P, const auto& walk) {
    ReduceByChannel(norm, walk, GradientTerms<P>{{norm, inputs}},
                    SetParameterGradients{NormArrays<float>(norm), gradients}, executor->context);
  });
}

void DeviceBackend::BatchInputGradient(const siluet_norm& norm, GradientInputs inputs,
                                       ParameterGradients sums, size_t count, void* grad_x,
                                       const Executor* executor) const {
  WithWalk(norm, ArePackAligned(inputs.grad, inputs.x, grad_x),
           [&]<class P, class Walk>(P, const Walk& walk) {
             const InputGradientBody<P, Walk> body{
                 {norm, inputs}, walk, sums, PerValue<float>(count), grad_x};
             Launch<Form::kIndependent>(executor->context, walk.Blocks(), body);
           });
}

}  // namespace siluet::cuda

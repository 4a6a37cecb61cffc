// The gradients of BatchNorm and GroupNorm. Both passes recompute the activation's input from the
// block's, unless a join has the first leave its result in grad_other.

#include "cuda/channel_norm.h"

namespace siluet::cuda {
namespace {

template <class P>
struct GradientSource {
  GradientSource(const NormOperands& norm, GradientInputs gradient_inputs)
      : activation(norm.activation, norm.parameter), normalizer(norm), inputs(gradient_inputs) {}

  // Calls use(cursor, dz, x, coefficients), where dz is the gradient before the activation.
  SILUET_INLINE void ForEachPack(const auto& walk, unsigned block, unsigned thread,
                                 const void* other, const auto& use) const {
    const auto lanes = normalizer.ByLane(walk, block, thread);
    const auto load = [&](const auto& at) {
      return std::array{P::Load(inputs.x, walk.Offset(block, at), at.Here()),
                        P::Load(inputs.grad, walk.Offset(block, at), at.Here())};
    };
    Traverse(walk.Start(block, thread), load, [&](const auto& at, const auto& packs) {
      const auto x = P::Widen(packs[0]);
      const auto z = normalizer.Normalize(x, lanes, other, walk.Offset(block, at), at.Here());
      use(at, activation.Backward(P::Widen(packs[1]), z), x, lanes);
    });
  }

  AnyActivation<P> activation;
  ChannelNormalizer<P> normalizer;
  GradientInputs inputs;
};

// Lanes past a short pack have a gradient of zero.
template <class P>
struct GradientTerms {
  SILUET_INLINE auto operator()(const auto& walk, unsigned block, unsigned thread) const {
    typename P::Values plain{};
    typename P::Values weighted{};
    const auto add = [&](const auto& at, const auto& dz, const auto& x, const auto& lanes) {
      if (join.other != nullptr) P::Store(dz, join.grad_other, walk.Offset(block, at), at.Here());
      plain = P::Sum(plain, dz);
      weighted =
          P::Each([&](unsigned i) { return MulAdd(dz[i], Sub(x[i], lanes[i].mean), weighted[i]); });
    };
    source.ForEachPack(walk, block, thread, join.other, add);
    return P::Each([&](unsigned i) { return Sums{plain[i].lane, weighted[i].lane}; });
  }

  GradientSource<P> source;
  JoinOperands join;
};

// Turns those terms' Σ dz (x - mean) into Σ dz x̂.
struct GradientPartials {
  SILUET_INLINE Sums At(SampleChannel at, size_t part) const {
    const Sums sums = partials.At(at, part);
    return {sums.plain, sums.weighted * arrays.InverseDeviation(groups.Statistic(at))};
  }

  Partials partials;
  NormArrays<float> arrays;
  Groups groups;
};

// Writes the parameters' gradients, and leaves their partial sums in the workspace.
GradientPartials SumGradients(const NormOperands& norm, GradientInputs inputs,
                              ParameterGradients gradients, void* stream) {
  const bool aligned = ArePackAligned(inputs.grad, inputs.x, norm.join.other, norm.join.grad_other);
  const Partials partials = WithWalk(norm, aligned, [&]<class P>(P, const auto& walk) {
    return SumInParts(norm, walk, GradientTerms<P>{{norm, inputs}, norm.join}, stream);
  });
  const GradientPartials source{partials, NormArrays<float>(norm), Groups(norm)};
  AddUpParameterGradients(partials, source, gradients, stream);
  return source;
}

// GroupNorm's feedback, from Σ w dz and Σ w dz x̂ over a group's channels.
struct FeedbackTotals {
  SILUET_INLINE Sums Term(size_t statistic, size_t i) const {
    SampleChannel at = source.groups.FirstChannel(statistic);
    at.channel += i / source.partials.per_channel;
    const Sums sums = source.At(at, i % source.partials.per_channel);
    const double weight = source.arrays.Weight(at.channel);
    return {weight * sums.plain, weight * sums.weighted};
  }
  SILUET_INLINE void Conclude(size_t statistic, Sums sums) const {
    feedbacks[statistic] =
        FeedbackOf(source.arrays.InverseDeviation(statistic), static_cast<float>(sums.plain),
                   static_cast<float>(sums.weighted), per_value);
  }

  GradientPartials source;
  float per_value;
  Feedback<float>* feedbacks;
};

// GroupNorm's feedback is read as it is. BatchNorm's follows from the parameters' gradients.
struct FeedbackSource {
  const Feedback<float>* by_group = nullptr;
  ParameterGradients sums{};
  float per_value = 0;
};

template <class P, class Walk>
struct InputGradientBody {
  using V = typename P::V;

  SILUET_INLINE void operator()(unsigned block, unsigned thread) const {
    const auto feedback = walk.ByLane(block, thread, [&](SampleChannel at) -> Feedback<V> {
      const auto [slope, offset] =
          feedbacks.by_group != nullptr
              ? feedbacks.by_group[source.normalizer.groups.Statistic(at)]
              : source.normalizer.arrays.BatchFeedback(at.channel, feedbacks.sums.weight,
                                                       feedbacks.sums.bias, feedbacks.per_value);
      return {{slope}, {offset}};
    });
    const auto store = [&](const auto& at, const auto& dz, const auto& x, const auto& lanes) {
      const auto dx = P::Each([&](unsigned i) {
        return InputGradient(dz[i], x[i], lanes[i].mean, lanes[i].scale, feedback[i]);
      });
      P::Store(dx, grad_x, walk.Offset(block, at), at.Here());
    };
    source.ForEachPack(walk, block, thread, nullptr, store);
  }

  GradientSource<P> source;
  Walk walk;
  FeedbackSource feedbacks;
  void* grad_x;
};

void WriteInputGradient(const NormOperands& norm, GradientInputs inputs,
                        const FeedbackSource& feedbacks, void* grad_x, void* stream) {
  WithWalk(norm, ArePackAligned(inputs.grad, inputs.x, grad_x),
           [&]<class P, class Walk>(P, const Walk& walk) {
             const InputGradientBody<P, Walk> body{{norm, inputs}, walk, feedbacks, grad_x};
             Launch<Form::kIndependent>(stream, walk.Blocks(), body);
           });
}

}  // namespace

void DeviceBackend::BatchParameterGradients(const NormOperands& norm, GradientInputs inputs,
                                            ParameterGradients gradients,
                                            const Executor* executor) const {
  SumGradients(norm, inputs, gradients, executor->context);
}

void DeviceBackend::BatchInputGradient(const NormOperands& norm, GradientInputs inputs,
                                       ParameterGradients sums, size_t count, void* grad_x,
                                       const Executor* executor) const {
  WriteInputGradient(norm, inputs, {.sums = sums, .per_value = PerValue<float>(count)}, grad_x,
                     executor->context);
}

void DeviceBackend::GroupBackward(const NormOperands& norm, GradientInputs inputs, void* grad_x,
                                  ParameterGradients gradients, const Executor* executor) const {
  void* stream = executor->context;
  if (norm.IsLayer()) return LayerBackward(norm, inputs, grad_x, gradients, stream);
  const GradientPartials source = SumGradients(norm, inputs, gradients, stream);
  const Partials& partials = source.partials;
  const Groups& groups = source.groups;
  auto* feedbacks = reinterpret_cast<Feedback<float>*>(partials.sums + partials.Count());
  AddUp(FeedbackTotals{source, PerValue<float>(groups.values), feedbacks}, groups.count,
        groups.size * partials.per_channel, stream);
  const auto [rest, rest_inputs] = AfterParameterGradients(norm, inputs);
  WriteInputGradient(rest, rest_inputs, {.by_group = feedbacks}, grad_x, stream);
}

}  // namespace siluet::cuda

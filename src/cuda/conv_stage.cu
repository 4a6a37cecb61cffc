// The convolution block without a convolution: the passes of squeeze-and-excitation and stochastic
// depth. Each keeps its sums apart by image.

#include "cuda/activation.h"
#include "cuda/backend.h"
#include "cuda/channel_sums.h"
#include "runtime/conv_operands.h"

// This needs all of those.
#include "formulas/conv_stage-inl.h"

namespace siluet::cuda {
namespace {

// The images, as BatchNorm sees them.
NormOperands AsBatch(const ConvOperands& conv) {
  NormOperands norm{};
  norm.dtype = conv.dtype;
  norm.batch = conv.batch;
  norm.channels = conv.channels;
  norm.spatial = conv.InPixels();
  norm.channels_last = true;
  norm.mean = conv.results.mean;
  norm.variance = conv.results.variance;
  norm.workspace = conv.workspace;
  return norm;
}

// The walks separate the samples of a GroupNorm, whatever its groups.
NormOperands ImageByImage(const ConvOperands& conv) {
  NormOperands norm = AsBatch(conv);
  norm.groups = 2;
  return norm;
}

template <class P>
struct StageSource {
  using Values = typename P::Values;
  struct Coefficients {
    typename P::V mean, scale, bias, gate;
  };

  explicit StageSource(const ConvOperands& conv)
      : arrays{StageOrNone(conv.before)},
        activation(arrays.stage.activation, arrays.stage.parameter),
        x(conv.x[0].data),
        channels(conv.channels) {}

  SILUET_INLINE auto ByLane(const auto& walk, unsigned block, unsigned thread) const {
    return walk.ByLane(block, thread, [&](SampleChannel at) -> Coefficients {
      return {{arrays.Mean(at.channel)},
              {arrays.Scale(at.channel)},
              {arrays.Bias(at.channel)},
              {StageArrays::At(arrays.stage.gate, at.sample * channels + at.channel, 1)}};
    });
  }

  SILUET_INLINE Values WithResidual(const Values& values, bool is_first, const auto& at) const {
    const siluet_conv_stage& stage = arrays.stage;
    if (stage.residual == nullptr || stage.residual_first != is_first) return values;
    return P::Sum(values, P::Widen(P::Load(stage.residual, at.offset, at.Here())));
  }

  SILUET_INLINE Evaluated<Values> Activate(const Values& v, const auto& lanes,
                                           const auto& at) const {
    const Values z = P::Each(
        [&](unsigned i) { return Normalized(v[i], lanes[i].mean, lanes[i].scale, lanes[i].bias); });
    return activation(WithResidual(z, true, at));
  }

  static SILUET_INLINE Values Gated(const Values& values, const auto& lanes) {
    return P::Each([&](unsigned i) { return Mul(values[i], lanes[i].gate); });
  }

  StageArrays arrays;
  AnyActivation<P> activation;
  const void* x;
  size_t channels;
};

// Stores the results, unless `out` is null, and sums them.
template <class P>
struct ForwardTerms {
  SILUET_INLINE auto operator()(const auto& walk, unsigned block, unsigned thread) const {
    const auto lanes = source.ByLane(walk, block, thread);
    typename P::Values sums{};
    const auto load = [&](const auto& at) { return P::Load(source.x, at.offset, at.Here()); };
    Traverse(walk.Start(block, thread), load, [&](const auto& at, const Pack& pack) {
      const auto activated = source.Activate(P::Widen(pack), lanes, at).value;
      const auto values = source.WithResidual(source.Gated(activated, lanes), false, at);
      if (out != nullptr) P::Store(values, out, at.offset, at.Here());
      sums = P::Sum(sums, out != nullptr ? P::Rounded(values) : values);
    });
    return P::Each([&](unsigned i) { return Sums{sums[i].lane, 0}; });
  }

  StageSource<P> source;
  void* out;
};

// Gives the gate's sums and writes nothing, or else writes the gradients and gives the norm's sums.
template <class P>
struct BackwardTerms {
  using V = typename P::V;
  using Values = typename P::Values;

  // With more on a multiprocessor, its coefficients would spill.
  static constexpr int kFewestBlocks = P::kLanes == 4 ? 2 : 1;

  // What the result's gradient gains through its measurements: (out - mean) · slope + offset.
  struct Measured {
    V mean, slope, offset;
  };

  SILUET_INLINE auto operator()(const auto& walk, unsigned block, unsigned thread) const {
    const auto lanes = source.ByLane(walk, block, thread);
    const auto measured = walk.ByLane(block, thread, [&](SampleChannel at) { return At(at); });
    Values plain{};
    Values weighted{};
    const auto load = [&](const auto& at) { return P::Load(source.x, at.offset, at.Here()); };
    Traverse(walk.Start(block, thread), load, [&](const auto& at, const Pack& pack) {
      const Values x = P::Widen(pack);
      const Values grad = WholeGradient(measured, at);
      const auto [value, slope] = source.Activate(x, lanes, at);
      if (for_gate) {
        plain = P::Sum(plain, P::Product(grad, value));
        return;
      }
      const Values dz =
          source.activation.StopWhereFlat(slope, P::Product(source.Gated(grad, lanes), slope));
      plain = P::Sum(plain, dz);
      weighted =
          P::Each([&](unsigned i) { return MulAdd(dz[i], Sub(x[i], lanes[i].mean), weighted[i]); });
      StoreGradients(grad, dz, lanes, at);
    });
    return P::Each([&](unsigned i) { return Sums{plain[i].lane, weighted[i].lane}; });
  }

  SILUET_INLINE Measured At(SampleChannel at) const {
    const float pooled = StageArrays::At(given.pooled, at.sample * source.channels + at.channel, 0);
    return {{StageArrays::At(mean, at.channel, 0)},
            {StageArrays::At(given.variance, at.channel, 0) * 2 * per_value},
            {StageArrays::At(given.mean, at.channel, 0) * per_value + pooled * per_pixel}};
  }

  static SILUET_INLINE Values LoadOrZeros(const void* array, const auto& at) {
    return array != nullptr ? P::Widen(P::Load(array, at.offset, at.Here())) : Values{};
  }

  SILUET_INLINE Values WholeGradient(const auto& measured, const auto& at) const {
    const Values own = LoadOrZeros(given.out, at);
    const Values result = LoadOrZeros(out, at);
    return P::Each([&](unsigned i) {
      return Add(own[i],
                 Normalized(result[i], measured[i].mean, measured[i].slope, measured[i].offset));
    });
  }

  SILUET_INLINE void StoreGradients(const Values& grad, const Values& dz, const auto& lanes,
                                    const auto& at) const {
    if (grad_residual != nullptr) {
      // Lane by lane, since a choice between whole arrays would move them to local memory.
      const bool is_first = source.arrays.stage.residual_first;
      const Values chosen =
          P::Each([&](unsigned i) { return V{is_first ? dz[i].lane : grad[i].lane}; });
      P::Store(chosen, grad_residual, at.offset, at.Here());
    }
    if (grad_x == nullptr) return;
    const Values before = LoadOrZeros(adds_to_x ? grad_x : nullptr, at);
    P::Store(P::Each([&](unsigned i) { return MulAdd(dz[i], lanes[i].scale, before[i]); }), grad_x,
             at.offset, at.Here());
  }

  StageSource<P> source;
  siluet_conv_result_gradients given;
  const void* out;  // This and the mean are null unless the variance has a gradient.
  const float* mean;
  float per_pixel;
  float per_value;
  void* grad_x;
  bool adds_to_x;
  void* grad_residual;
  bool for_gate;
};

// A thread for each channel of each image, since those have few partial sums.
struct ImageTotalsBody {
  SILUET_INLINE void operator()(size_t block, unsigned thread) const {
    const size_t i = block * kBlockThreads + thread;
    if (i >= partials.samples * partials.channels) return;
    double total = 0;
    for (size_t part = 0; part < partials.per_channel; ++part) {
      total += partials.sums[i * partials.per_channel + part].plain;
    }
    out[i] = static_cast<float>(total * factor);
  }

  Partials partials;
  double factor;
  float* out;
};

void AddUpByImage(const ImageTotalsBody& body, void* stream) {
  const size_t count = body.partials.samples * body.partials.channels;
  Launch<Form::kIndependent>(stream, DivideRoundingUp(count, kBlockThreads), body);
}

struct NormTotals {
  SILUET_INLINE Sums Term(size_t channel, size_t i) const {
    return partials.At({i / partials.per_channel, channel}, i % partials.per_channel);
  }
  SILUET_INLINE void Conclude(size_t channel, Sums sums) const {
    arrays.SetGradients(channel, sums, wanted);
  }

  Partials partials;
  StageArrays arrays;
  siluet_conv_gradients wanted;
};

// The workspace that any call needs. It refuses what has no kernel here.
size_t CheckedWorkspace(const ConvOperands& conv) {
  if (conv.kind != SILUET_CONV_NONE) {
    throw std::invalid_argument("there is no CUDA kernel for a convolution, only for its stage");
  }
  const auto has_gaps = [&](size_t stride) { return stride > conv.channels; };
  if (conv.after != nullptr || conv.x.size() > 1 || has_gaps(conv.x[0].stride) ||
      has_gaps(StageOrNone(conv.before).residual_stride) || has_gaps(conv.given.out_stride)) {
    throw std::invalid_argument("CUDA takes one part, no strides, and no stage after");
  }
  return std::max(CudaBackend()->NormWorkspace(AsBatch(conv)),
                  CudaBackend()->NormWorkspace(ImageByImage(conv)));
}

class DeviceConvKernels final : public ConvKernels {
  size_t Forward(const ConvOperands& conv, const Executor* executor) const override {
    const size_t bytes = CheckedWorkspace(conv);
    if (conv.workspace == nullptr) return bytes;
    const auto [out, mean, variance, pooled] = conv.results;
    if (mean != nullptr && out == nullptr && conv.before != nullptr) {
      throw std::invalid_argument("on CUDA, the statistics behind a stage need `out`");
    }
    const void* x = conv.x[0].data;
    if (out != nullptr || pooled != nullptr) {
      const NormOperands images = ImageByImage(conv);
      const bool aligned = ArePackAligned(x, StageOrNone(conv.before).residual, out);
      const Partials partials = WithPacks(conv.dtype, [&]<class P>(P) {
        const ForwardTerms<P> terms{StageSource<P>(conv), conv.results.out};
        return SumInParts(images, ColumnWalk<P>(images, aligned), terms, executor->context);
      });
      if (pooled != nullptr) {
        AddUpByImage({partials, PerValue<double>(conv.InPixels()), pooled}, executor->context);
      }
    }
    if (mean != nullptr) {
      CudaBackend()->BatchStatistics(AsBatch(conv), out != nullptr ? out : x, executor);
    }
    return bytes;
  }

  size_t Backward(const ConvOperands& conv, const Executor* executor) const override {
    const size_t bytes = CheckedWorkspace(conv);
    if (conv.workspace == nullptr) return bytes;
    // The gate's go first, since x's gradient may replace the result's.
    if (conv.wanted.before_gate != nullptr) {
      AddUpByImage({Sum(conv, true, executor), 1, conv.wanted.before_gate}, executor->context);
    }
    const Partials partials = Sum(conv, false, executor);
    if (conv.WantsNormGradients()) {
      AddUp(NormTotals{partials, {StageOrNone(conv.before)}, conv.wanted}, conv.channels,
            conv.batch * partials.per_channel, executor->context);
    }
    return bytes;
  }

  static Partials Sum(const ConvOperands& conv, bool for_gate, const Executor* executor) {
    const NormOperands images = ImageByImage(conv);
    const siluet_conv_gradients& wanted = conv.wanted;
    void* grad_x = wanted.x != nullptr ? wanted.x[0] : nullptr;
    const bool aligned =
        ArePackAligned(conv.x[0].data, StageOrNone(conv.before).residual, conv.given.out,
                       conv.results.out, grad_x, wanted.before_residual);
    return WithPacks(conv.dtype, [&]<class P>(P) {
      const BackwardTerms<P> terms{StageSource<P>(conv),
                                   conv.given,
                                   conv.results.out,
                                   conv.results.mean,
                                   PerValue<float>(conv.InPixels()),
                                   PerValue<float>(conv.batch * conv.InPixels()),
                                   grad_x,
                                   wanted.add_to_x,
                                   wanted.before_residual,
                                   for_gate};
      return SumInParts(images, ColumnWalk<P>(images, aligned), terms, executor->context);
    });
  }
};

}  // namespace

const ConvKernels& DeviceBackend::Conv() const {
  static constexpr DeviceConvKernels kKernels;
  return kKernels;
}

}  // namespace siluet::cuda

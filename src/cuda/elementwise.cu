// An activation, alone or before dropout.

#include "cuda/activation.h"
#include "cuda/backend.h"
#include "cuda/cursors.h"

namespace siluet::cuda {
namespace {

struct NoDropout {
  SILUET_INLINE auto Apply(Direction /*direction*/, size_t /*offset*/, auto values) const {
    return values;
  }
};

template <class P>
struct MaskedDropout {
  using Values = typename P::Values;

  explicit MaskedDropout(const siluet_dropout& dropout)
      : dropping(dropout),
        seed(dropout.seed),
        stream(dropout.stream),
        seed_offset(dropout.seed_offset) {}

  SILUET_INLINE Values Apply(Direction direction, size_t offset, Values values) const {
    const uint64_t key = seed + (seed_offset != nullptr ? *seed_offset : 0);
    auto words = RandomWords<kDropoutRounds>(key, stream, offset / kElementsPerCounter, 0U)[0];
    if (P::kLanes < kElementsPerCounter && offset % kElementsPerCounter != 0) {
      words = {words[2], words[3]};
    }
    return P::Each([&](unsigned i) {
      const bool dropped = dropping.AreDropped(words[i / 2])[i % 2];
      return direction == Direction::kForward ? dropping.Output(dropped, values[i])
                                              : dropping.Gradient(dropped, values[i]);
    });
  }

  Dropping<typename P::V> dropping;
  uint64_t seed;
  uint64_t stream;
  const uint64_t* seed_offset;
};

template <class P, Direction kDirection, class Dropout>
struct ElementwiseBody {
  static constexpr bool kBackward = kDirection == Direction::kBackward;

  SILUET_INLINE void operator()(unsigned block, unsigned thread) const {
    const auto load = [&](const auto& at) {
      return std::array{P::Load(inputs.x, at.offset, at.Here()),
                        kBackward ? P::Load(inputs.grad, at.offset, at.Here()) : Pack{}};
    };
    Traverse(walk.Start(block, thread), load, [&](const auto& at, const auto& packs) {
      const auto x = P::Widen(packs[0]);
      const auto y = kBackward ? activation.Backward(P::Widen(packs[1]), x) : activation(x).value;
      P::Store(dropout.Apply(kDirection, at.offset, y), out, at.offset, at.Here());
    });
  }

  AnyActivation<P> activation;
  Dropout dropout;
  FlatWalk<P::kLanes> walk;
  GradientInputs inputs;
  void* out;
};

template <class P, class Dropout>
void LaunchElementwise(const AnyActivation<P>& activation, const Dropout& dropout,
                       Direction direction, GradientInputs inputs, void* out, size_t count,
                       void* stream) {
  const FlatWalk<P::kLanes> walk(count, ArePackAligned(inputs.grad, inputs.x, out));
  if (direction == Direction::kForward) {
    using Body = ElementwiseBody<P, Direction::kForward, Dropout>;
    Launch<Form::kIndependent>(stream, walk.Blocks(), Body{activation, dropout, walk, inputs, out});
  } else {
    using Body = ElementwiseBody<P, Direction::kBackward, Dropout>;
    Launch<Form::kIndependent>(stream, walk.Blocks(), Body{activation, dropout, walk, inputs, out});
  }
}

}  // namespace

void DeviceBackend::Elementwise(siluet_activation activation, siluet_dtype dtype,
                                Direction direction, const Operands& operands, size_t count,
                                const Executor* executor) const {
  WithPacks(dtype, [&]<class P>(P) {
    LaunchElementwise<P>({activation, operands.parameter}, NoDropout{}, direction,
                         {operands.grad, operands.x}, operands.out, count, executor->context);
  });
}

void DeviceBackend::Dropout(const siluet_dropout& dropout, Direction direction,
                            GradientInputs inputs, void* out, size_t count,
                            const Executor* executor) const {
  WithPacks(dropout.dtype, [&]<class P>(P) {
    LaunchElementwise<P>({dropout.activation, dropout.parameter}, MaskedDropout<P>(dropout),
                         direction, inputs, out, count, executor->context);
  });
}

void DeviceBackend::Zero(void* data, size_t bytes, const Executor* executor) const {
  if (bytes > 0) ZeroBytes(executor->context, data, bytes);
}

}  // namespace siluet::cuda

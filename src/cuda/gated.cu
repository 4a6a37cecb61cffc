// The gated units.

#include "cuda/activation.h"
#include "cuda/backend.h"
#include "cuda/cursors.h"

namespace siluet::cuda {
namespace {

template <class P, Direction kDirection>
struct GatedBody {
  using Cursor = typename MatrixWalk<P::kLanes>::Cursor;
  static constexpr bool kBackward = kDirection == Direction::kBackward;

  explicit GatedBody(const GatedOperands& operands)
      : activation(operands.glu.activation, operands.glu.parameter),
        gating(operands.glu.limit, operands.glu.up_offset),
        walk(operands.glu.rows, operands.glu.width, kFullGrid, 1, Tune("GATED", 4)),
        matrices(operands) {}

  static SILUET_INLINE size_t Offset(const auto& matrix, const Cursor& at) {
    return at.row * matrix.row_stride + at.column * matrix.column_stride;
  }
  static SILUET_INLINE Pack Load(const siluet_input_matrix& matrix, const Cursor& at) {
    return P::Load(matrix.data, Offset(matrix, at), at.Count(), matrix.column_stride);
  }
  static SILUET_INLINE void Store(const siluet_output_matrix& matrix, const Cursor& at,
                                  const auto& make) {
    P::Store(P::Each(make), matrix.data, Offset(matrix, at), at.Count(), matrix.column_stride);
  }

  SILUET_INLINE void operator()(unsigned block, unsigned thread) const {
    const auto load = [&](const Cursor& at) {
      return std::array{Load(matrices.gate, at), Load(matrices.up, at),
                        kBackward ? Load(matrices.grad, at) : Pack{}};
    };
    Traverse(walk.Start(block, thread), load, [&](const Cursor& at, const auto& packs) {
      const auto gate = P::Widen(packs[0]);
      const auto f = activation(P::Each([&](unsigned i) { return gating.Gate(gate[i]); }));
      const auto up = P::Widen(packs[1]);
      if constexpr (kBackward) {
        const auto grad = P::Widen(packs[2]);
        Store(matrices.out, at,
              [&](unsigned i) { return gating.GateGradient(grad[i], f.slope[i], gate[i], up[i]); });
        Store(matrices.grad_up, at,
              [&](unsigned i) { return gating.UpGradient(grad[i], f.value[i], up[i]); });
      } else {
        Store(matrices.out, at, [&](unsigned i) { return gating.Output(f.value[i], up[i]); });
      }
    });
  }

  AnyActivation<P> activation;
  Gating<typename P::V> gating;
  MatrixWalk<P::kLanes> walk;
  GatedOperands matrices;
};

}  // namespace

void DeviceBackend::Gated(const GatedOperands& operands, const Executor* executor) const {
  const auto launch = [&](const auto& body) {
    Launch<Form::kIndependent>(executor->context, body.walk.Blocks(), body);
  };
  WithPacks(operands.glu.dtype, [&]<class P>(P) {
    if (operands.direction == Direction::kForward) {
      launch(GatedBody<P, Direction::kForward>(operands));
    } else {
      launch(GatedBody<P, Direction::kBackward>(operands));
    }
  });
}

}  // namespace siluet::cuda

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
        clamps(operands.glu.limit, operands.glu.up_offset),
        walk(operands.glu.rows, operands.glu.width, IsAligned(operands), kFullGrid, 1, 2),
        matrices(operands) {}

  static bool IsAligned(const GatedOperands& operands) {
    const auto all = [&](const auto&... matrix) {
      return ArePackAligned(matrix.data...) &&
             ((matrix.data == nullptr || matrix.column_stride == 1) && ...) &&
             (operands.glu.rows == 1 || ((matrix.row_stride % P::kLanes == 0) && ...));
    };
    return all(operands.grad, operands.gate, operands.up, operands.out, operands.grad_up);
  }

  static SILUET_INLINE size_t Offset(const auto& matrix, const Cursor& at) {
    return at.row * matrix.row_stride + at.column * matrix.column_stride;
  }
  static SILUET_INLINE Pack Load(const siluet_input_matrix& matrix, const Cursor& at) {
    return P::Load(matrix.data, Offset(matrix, at), at.Here(), matrix.column_stride);
  }
  static SILUET_INLINE void Store(const siluet_output_matrix& matrix, const Cursor& at,
                                  const auto& make) {
    P::Store(P::Each(make), matrix.data, Offset(matrix, at), at.Here(), matrix.column_stride);
  }

  SILUET_INLINE void operator()(unsigned block, unsigned thread) const {
    const auto load = [&](const Cursor& at) {
      return std::array{Load(matrices.gate, at), Load(matrices.up, at),
                        kBackward ? Load(matrices.grad, at) : Pack{}};
    };
    Traverse(walk.Start(block, thread), load, [&](const Cursor& at, const auto& packs) {
      auto gate = P::Widen(packs[0]);
      if (clamps.Any()) gate = P::Each([&](unsigned i) { return clamps.Gate(gate[i]); });
      const auto f = activation(gate);
      auto up = P::Widen(packs[1]);
      if (clamps.Any()) up = P::Each([&](unsigned i) { return clamps.Up(up[i]); });

      if constexpr (kBackward) {
        const auto grad = P::Widen(packs[2]);
        auto d = P::Each(
            [&](unsigned i) { return DifferentiateGated(grad[i], f.value[i], f.slope[i], up[i]); });
        if (clamps.Any()) {
          d = P::Each([&](unsigned i) {
            return clamps.Pass(d[i], P::Widen(packs[0])[i], P::Widen(packs[1])[i]);
          });
        }
        const auto of_gate =
            activation.StopWhereFlat(f.slope, P::Each([&](unsigned i) { return d[i].gate; }));
        Store(matrices.out, at, [&](unsigned i) { return of_gate[i]; });
        Store(matrices.grad_up, at, [&](unsigned i) { return d[i].up; });
      } else {
        Store(matrices.out, at, [&](unsigned i) { return Mul(f.value[i], up[i]); });
      }
    });
  }

  AnyActivation<P> activation;
  Clamps<typename P::V> clamps;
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

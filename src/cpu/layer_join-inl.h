// What LayerNorm and RMSNorm do to a tile before and after they normalize it: the join with the
// second input, and the activation. Here u is the norm's input, and z its result.

namespace siluet::SILUET_TARGET {

template <class T>
class LayerJoin {
 public:
  explicit LayerJoin(const NormOperands& norm)
      : join_(norm.join),
        stage_(norm.dtype),
        // Where the activation belongs to the gate, z itself is only copied.
        activator_(join_.IsGated() ? SILUET_IDENTITY : norm.activation, norm.parameter),
        gated_(norm.activation, norm.parameter) {}

  bool GatesInput() const { return join_.kind == SILUET_GATE_THEN_NORM; }

  // Whether z is the result as it stands, and so also has the result's gradient.
  bool LeavesZAlone() const {
    return activator_.IsIdentity() && join_.kind != SILUET_NORM_THEN_ADD &&
           join_.kind != SILUET_NORM_THEN_GATE;
  }

  // Forward's first pass: u, in `buffer` or in an array.
  const T* MakeInput(const Tile& tile, const void* x, void* out, T* buffer) const {
    if (GatesInput()) return Gate(tile, x, stage_.Open(out, tile, buffer), out);
    if (join_.kind == SILUET_ADD_THEN_NORM) stage_.AddArrays(x, join_.other, join_.sum, tile);
    return RecallInput(tile, x, out, buffer);
  }

  // The same u for the second pass. A gate's product has waited in `out`, unless that would round
  // it.
  const T* RecallInput(const Tile& tile, const void* x, const void* out, T* buffer) const {
    if (!GatesInput()) {
      return stage_.Read(join_.kind == SILUET_ADD_THEN_NORM ? join_.sum : x, tile, buffer);
    }
    return stage_.IsExact() ? stage_.Read(out, tile, buffer) : Gate(tile, x, buffer, out);
  }

  // What is worth prefetching during a tile, in forward and in backward.
  Upcoming NextTiles(const Tile& tile, const void* x, const void* out) const {
    return stage_.Next(tile, x, out, join_.kind != SILUET_NO_JOIN ? join_.other : out);
  }
  Upcoming NextTiles(const Tile& tile, GradientInputs inputs, const void* grad_x) const {
    return stage_.Next(tile, inputs.x, inputs.grad, ThirdArray(grad_x));
  }

  // Writes a tile of `out` from z, which it may overwrite.
  void WriteOutput(const Tile& tile, T* z, const void* x, void* out) const {
    const Upcoming upcoming = NextTiles(tile, x, out);
    T* y = stage_.Open(out, tile, z);
    if (join_.kind == SILUET_NORM_THEN_GATE) {
      Buffer<T> buffer;
      gated_.Forward(Other(tile, buffer), z, y, tile.Size(), upcoming);
    } else {
      if (join_.kind == SILUET_NORM_THEN_ADD) AddTile(stage_, tile, z, join_.other, z);
      activator_.Forward(z, y, tile.Size(), upcoming);
    }
    stage_.Close(out, tile, y);
  }

  // u = x · f(other). The next tiles of those two and of a third array are fetched meanwhile.
  const T* Gate(const Tile& tile, const void* x, T* u, const void* third) const {
    Buffer<T> x_buffer;
    Buffer<T> buffer;
    gated_.Forward(Other(tile, buffer), stage_.Read(x, tile, x_buffer.data()), u, tile.Size(),
                   stage_.Next(tile, x, join_.other, third));
    return u;
  }

  // z's gradient, in place of z or in an array. Writes grad_other if `other` joins after the norm.
  const T* DifferentiateOutput(const Tile& tile, T* z, GradientInputs inputs, const void* grad_x,
                               Buffer<T>& grad_buffer) const {
    const Upcoming upcoming = NextTiles(tile, inputs, grad_x);
    const T* grad = stage_.Read(inputs.grad, tile, grad_buffer.data());
    if (join_.kind == SILUET_NORM_THEN_ADD) {
      AddTile(stage_, tile, z, join_.other, z);
      T* dz = stage_.Open(join_.grad_other, tile, z);
      activator_.Backward(grad, z, dz, tile.Size(), upcoming);
      stage_.Close(join_.grad_other, tile, dz);
      return dz;
    }
    if (join_.kind == SILUET_NORM_THEN_GATE) {
      DifferentiateGate(tile, grad, z, z, upcoming);
    } else {
      activator_.Backward(grad, z, z, tile.Size(), upcoming);
    }
    return z;
  }

  // Where to compute u's gradient, before WriteInputGradients.
  T* OpenInputGradient(const Tile& tile, void* grad_x, T* buffer) const {
    const bool is_final = !GatesInput() && join_.grad_sum == nullptr;
    return is_final ? stage_.Open(grad_x, tile, buffer) : buffer;
  }

  // Writes grad_x from u's gradient; and grad_other too, if that joins before the norm.
  void WriteInputGradients(const Tile& tile, T* grad_u, const void* x, void* grad_x) const {
    T* dx = stage_.Open(grad_x, tile, grad_u);
    if (GatesInput()) {
      Buffer<T> buffer;
      DifferentiateGate(tile, grad_u, stage_.Read(x, tile, buffer.data()), dx,
                        stage_.Next(tile, grad_x, join_.grad_other, grad_x));
    } else if (join_.grad_sum != nullptr) {
      AddTile(stage_, tile, grad_u, join_.grad_sum, dx);
    }
    stage_.Close(grad_x, tile, dx);
  }

 private:
  const T* Other(const Tile& tile, Buffer<T>& buffer) const {
    return stage_.Read(join_.other, tile, buffer.data());
  }

  // What backward prefetches beside x and the gradient: a third input, or else its output.
  const void* ThirdArray(const void* grad_x) const {
    const void* input = join_.kind == SILUET_ADD_THEN_NORM ? join_.grad_sum : join_.other;
    return input != nullptr ? input : grad_x;
  }

  // Of up · f(other): writes grad_other, and leaves up's gradient in `grad_up`.
  void DifferentiateGate(const Tile& tile, const T* grad, const T* up, T* grad_up,
                         Upcoming upcoming) const {
    Buffer<T> buffer;
    T* grad_other = stage_.Open(join_.grad_other, tile, buffer.data());
    gated_.Backward(grad, Other(tile, buffer), up, {grad_other, grad_up}, tile.Size(), upcoming);
    stage_.Close(join_.grad_other, tile, grad_other);
  }

  JoinOperands join_;
  Stage<T> stage_;
  Activator<T> activator_;
  GatedActivator<T> gated_;
};

}  // namespace siluet::SILUET_TARGET

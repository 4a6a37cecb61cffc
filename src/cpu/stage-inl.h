// Normalization and dropout work on tiles small enough for the first-level cache, in the type T
// that they compute in. They call the elementwise kernels on those tiles, and so are compiled for
// two types, not for every activation and all four.

namespace siluet::SILUET_TARGET {

cpu::Kernel FindKernel(siluet_activation, siluet_dtype, Direction);
cpu::Kernel FindGatedKernel(siluet_activation, siluet_dtype, Direction);
cpu::Kernel FindValueAndSlopeKernel(siluet_activation);

template <class T>
inline constexpr size_t kTileElements = 8192 / sizeof(T);

template <class T>
struct alignas(64) Buffer : std::array<T, kTileElements<T>> {};

// Part of an array, in elements. In a buffer, its rows follow one another.
struct Tile {
  size_t offset;
  size_t rows;
  size_t columns;
  size_t row_stride;
  size_t next;  // the offset of the tile that is likely to follow

  static Tile Run(size_t offset, size_t count) { return {offset, 1, count, count, offset + count}; }
  size_t Size() const { return rows * columns; }
  bool IsDense() const { return rows == 1 || row_stride == columns; }
};

template <class Stored, class T>
void WidenRun(const Stored* from, T* to, size_t count) {
  if constexpr (std::is_same_v<Stored, T>) {
    std::memcpy(to, from, count * sizeof(T));
  } else {
    using Memory = Storage<Stored>;
    for (size_t i = 0; i < count; i += Memory::kElements) {
      const size_t left = count - i;
      const auto [lower, upper] = Codec<Stored>::InOrder(Memory::Load(from + i, left));
      constexpr size_t kLanes = Storage<T>::kElements;
      Storage<T>::Store({lower}, to + i, left);
      if (left > kLanes) Storage<T>::Store({upper}, to + i + kLanes, left - kLanes);
    }
  }
}

template <class T, class Stored>
void NarrowRun(const T* from, Stored* to, size_t count) {
  if constexpr (std::is_same_v<Stored, T>) {
    std::memcpy(to, from, count * sizeof(T));
  } else {
    using Memory = Storage<Stored>;
    for (size_t i = 0; i < count; i += Memory::kElements) {
      const size_t left = count - i;
      constexpr size_t kLanes = Storage<T>::kElements;
      const auto lower = Storage<T>::Load(from + i, left)[0];
      const auto upper =
          left > kLanes ? Storage<T>::Load(from + i + kLanes, left - kLanes)[0] : lower;
      Memory::Store(Codec<Stored>::FromOrder(lower, upper), to + i, left);
    }
  }
}

// Quicker than widening and narrowing runs, since the lanes need not be put in order.
template <class Stored>
void AddRuns(const Stored* a, const Stored* b, Stored* sum, size_t count) {
  using Memory = Storage<Stored>;
  for (size_t i = 0; i < count; i += Memory::kElements) {
    auto parts = Memory::Load(a + i, count - i);
    const auto addends = Memory::Load(b + i, count - i);
    for (size_t p = 0; p < parts.size(); ++p) parts[p] = Add(parts[p], addends[p]);
    Memory::Store(parts, sum + i, count - i);
  }
}

using Upcoming = decltype(Operands::upcoming);

// Brings tiles of arrays of one dtype into T and back, without a copy where they already are.
template <class T>
class Stage {
 public:
  explicit Stage(siluet_dtype dtype) : dtype_(dtype) {}

  const T* Read(const void* array, const Tile& tile, T* buffer) const {
    if (IsDirect(tile)) return static_cast<const T*>(array) + tile.offset;
    ForEachRun(tile, [&]<class Stored>(size_t offset, size_t in_buffer, size_t count) HWY_ATTR {
      WidenRun(static_cast<const Stored*>(array) + offset, buffer + in_buffer, count);
    });
    return buffer;
  }

  T Element(const void* array, size_t index) const {
    T element{};
    return *Read(array, Tile::Run(index, 1), &element);
  }

  // The next tile of each array, for an activation to fetch while it computes.
  Upcoming Next(const Tile& tile, const void* a, const void* b, const void* c) const {
    return {AddressOf(a, tile.next), AddressOf(b, tile.next), AddressOf(c, tile.next)};
  }

  uintptr_t AddressOf(const void* array, size_t index) const {
    return Address(array, index * ElementSize(dtype_));
  }

  // Where to compute a tile of `array`, before Close.
  T* Open(void* array, const Tile& tile, T* buffer) const {
    return IsDirect(tile) ? static_cast<T*>(array) + tile.offset : buffer;
  }

  void Close(void* array, const Tile& tile, const T* opened) const {
    if (!IsDirect(tile)) Write(array, tile, opened);
  }

  void Write(void* array, const Tile& tile, const T* buffer) const {
    ForEachRun(tile, [&]<class Stored>(size_t offset, size_t in_buffer, size_t count) HWY_ATTR {
      NarrowRun(buffer + in_buffer, static_cast<Stored*>(array) + offset, count);
    });
  }

  // A tile of sum = a + b, all three in the stored type.
  void AddArrays(const void* a, const void* b, void* sum, const Tile& tile) const {
    ForEachRun(tile, [&]<class Stored>(size_t offset, size_t, size_t count) HWY_ATTR {
      AddRuns(static_cast<const Stored*>(a) + offset, static_cast<const Stored*>(b) + offset,
              static_cast<Stored*>(sum) + offset, count);
    });
  }

  bool IsExact() const { return ElementSize(dtype_) == sizeof(T); }

 private:
  bool IsDirect(const Tile& tile) const { return IsExact() && tile.IsDense(); }

  template <class Convert>
  void ForEachRun(Tile tile, const Convert& convert) const {
    if (tile.IsDense()) tile = Tile::Run(tile.offset, tile.Size());
    for (size_t row = 0; row < tile.rows; ++row) {
      const auto run = [&]<class Stored>() HWY_ATTR {
        convert.template operator()<Stored>(tile.offset + row * tile.row_stride, row * tile.columns,
                                            tile.columns);
      };
      if constexpr (std::is_same_v<T, float>) {
        if (dtype_ == SILUET_FLOAT16) run.template operator()<hwy::float16_t>();
        if (dtype_ == SILUET_BFLOAT16) run.template operator()<hwy::bfloat16_t>();
      }
      if (IsExact()) run.template operator()<T>();
    }
  }

  siluet_dtype dtype_;
};

template <class T>
inline constexpr siluet_dtype kDtypeOf = std::is_same_v<T, float> ? SILUET_FLOAT32 : SILUET_FLOAT64;

// An activation on tiles.
template <class T>
class Activator {
 public:
  Activator(siluet_activation activation, double parameter)
      : forward_(FindKernel(activation, kDtypeOf<T>, Direction::kForward)),
        backward_(FindKernel(activation, kDtypeOf<T>, Direction::kBackward)),
        parameter_(parameter),
        is_identity_(activation == SILUET_IDENTITY) {}

  bool IsIdentity() const { return is_identity_; }

  void Forward(const T* x, T* out, size_t count, Upcoming upcoming, bool stream = false) const {
    if (is_identity_ && x == out) return;
    forward_({.parameter = parameter_, .x = x, .out = out, .stream = stream, .upcoming = upcoming},
             0, count);
  }

  void Backward(const T* grad, const T* x, T* out, size_t count, Upcoming upcoming) const {
    backward_({.parameter = parameter_, .grad = grad, .x = x, .out = out, .upcoming = upcoming}, 0,
              count);
  }

 private:
  cpu::Kernel forward_;
  cpu::Kernel backward_;
  double parameter_;
  bool is_identity_;
};

// A gated unit on tiles: f(gate) · up.
template <class T>
class GatedActivator {
 public:
  GatedActivator(siluet_activation activation, double parameter)
      : forward_(FindGatedKernel(activation, kDtypeOf<T>, Direction::kForward)),
        backward_(FindGatedKernel(activation, kDtypeOf<T>, Direction::kBackward)),
        parameter_(parameter) {}

  void Forward(const T* gate, const T* up, T* out, size_t count, Upcoming upcoming) const {
    forward_({.parameter = parameter_, .x = gate, .out = out, .up = up, .upcoming = upcoming}, 0,
             count);
  }

  void Backward(const T* grad, const T* gate, const T* up, GatedGradients<T*> gradients,
                size_t count, Upcoming upcoming) const {
    backward_({.parameter = parameter_,
               .grad = grad,
               .x = gate,
               .out = gradients.gate,
               .up = up,
               .grad_up = gradients.up,
               .upcoming = upcoming},
              0, count);
  }

 private:
  cpu::Kernel forward_;
  cpu::Kernel backward_;
  double parameter_;
};

}  // namespace siluet::SILUET_TARGET

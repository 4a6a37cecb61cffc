// Random words, a tile at a time, and dropout from them.

namespace siluet::SILUET_TARGET {

// The words of `count` elements from `first`, rounded up to whole vectors. Tiles begin at a
// multiple of their size, so no counter carries within one.
inline void FillWords(uint64_t seed, uint64_t stream, size_t first, size_t count, uint32_t* words) {
  const hn::ScalableTag<uint32_t> d;
  constexpr size_t kLanes = hn::MaxLanes(d);
  size_t i = 0;
  const auto fill = [&](auto... vector) SILUET_LAMBDA {
    for (const auto& w :
         RandomWords(seed, stream, (first + i) / 4, hn::Iota(d, vector * kLanes)...)) {
      hn::StoreInterleaved4(w[0], w[1], w[2], w[3], d, words + i);
      i += 4 * kLanes;
    }
  };
  while (i + 16 * kLanes <= count) fill(0U, 1U, 2U, 3U);
  while (i < count) fill(0U);
}

template <class T, class Visit>
void ForEachRun(const Executor* executor, size_t count, const Visit& visit) {
  ParallelFor(executor, count, kTaskBytes / sizeof(T), [&](size_t begin, size_t end) HWY_ATTR {
    for (; begin < end; begin += kTileElements<T>) {
      visit(Tile::Run(begin, std::min(kTileElements<T>, end - begin)));
    }
  });
}

template <class T>
SILUET_INLINE auto IsBelow(const uint32_t* words, uint32_t threshold) {
  const hn::ScalableTag<T> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  const auto narrow = hn::LoadU(hn::Rebind<uint32_t, decltype(d)>(), words);
  if constexpr (std::is_same_v<T, float>) {
    return hn::RebindMask(d, Lt(narrow, hn::Set(du, threshold)));
  } else {
    return hn::RebindMask(d, Lt(hn::PromoteTo(du, narrow), hn::Set(du, threshold)));
  }
}

template <class T>
void RunDropout(const siluet_dropout& dropout, Direction direction, GradientInputs inputs,
                void* out, size_t count, const Executor* executor) {
  const Dropping<Lanes<T>> shared_dropping(dropout);
  const Stage<T> stage(dropout.dtype);
  const Activator<T> activator(dropout.activation, dropout.parameter);
  const uint64_t seed = dropout.seed + (dropout.seed_offset != nullptr ? *dropout.seed_offset : 0);
  const bool forward = direction == Direction::kForward;

  ForEachRun<T>(executor, count, [&](const Tile& tile) HWY_ATTR {
    Buffer<T> buffer;
    Buffer<T> grad_buffer;
    const T* y = stage.Read(inputs.x, tile, buffer.data());  // without an activation, the gradient
    if (!activator.IsIdentity()) {
      if (forward) {
        activator.Forward(y, buffer.data(), tile.Size(), stage.Next(tile, inputs.x, out, out));
      } else {
        activator.Backward(stage.Read(inputs.grad, tile, grad_buffer.data()), y, buffer.data(),
                           tile.Size(), stage.Next(tile, inputs.x, inputs.grad, out));
      }
      y = buffer.data();
    }

    alignas(64) std::array<uint32_t, kTileElements<T>> words;
    FillWords(seed, dropout.stream, tile.offset, tile.Size(), words.data());
    T* result = stage.Open(out, tile, buffer.data());
    const auto dropping = shared_dropping;  // a copy that no store can alias
    ForEachSpot<T>(0, tile.Size(), [&](Spot<T> spot) SILUET_LAMBDA {
      const auto dropped = IsBelow<T>(&words[spot.index], dropping.Threshold());
      const auto v = spot.Load(y);
      spot.Store(forward ? dropping.Output(dropped, v) : dropping.Gradient(dropped, v), result);
    });
    stage.Close(out, tile, result);
  });
}

}  // namespace siluet::SILUET_TARGET

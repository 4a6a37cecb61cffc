// Random words, a tile at a time, and dropout from them.

namespace siluet::SILUET_TARGET {

// Stores convert(word) for `count` words from those of counter `first`, rounded up to whole
// vectors. Tiles begin at a multiple of their size, so no counter carries within one.
template <int kRounds, class Convert>
void FillWords(uint64_t seed, uint64_t stream, size_t first, size_t count, uint32_t* words,
               const Convert convert) {
  const hn::ScalableTag<uint32_t> d;
  constexpr size_t kLanes = hn::MaxLanes(d);
  const auto fill = [&](size_t i, auto... vector) SILUET_LAMBDA {
    for (const auto& w :
         RandomWords<kRounds>(seed, stream, first + i / 4, hn::Iota(d, vector * kLanes)...)) {
      hn::StoreInterleaved4(convert(w[0]), convert(w[1]), convert(w[2]), convert(w[3]), d,
                            words + i);
      i += 4 * kLanes;
    }
  };
  size_t done = 0;
  for (; done + 16 * kLanes <= count; done += 16 * kLanes) fill(done, 0U, 1U, 2U, 3U);
  for (; done < count; done += 4 * kLanes) fill(done, 0U);
}

// Which of up to kCapacity consecutive elements are dropped.
template <class T, size_t kCapacity>
class DropoutMask {
 public:
  DropoutMask(const Dropping<Lanes<T>>& dropping, uint64_t seed, uint64_t stream, size_t first,
              size_t count)
      : skipped_(first % kElementsPerCounter) {
    FillWords<kDropoutRounds>(
        seed, stream, first / kElementsPerCounter, DivideRoundingUp(skipped_ + count, 2),
        pairs_.data(), [dropping](auto word) SILUET_LAMBDA {
          const hn::ScalableTag<uint32_t> d;
          const hn::ScalableTag<uint16_t> halves;
          const auto [even, odd] = dropping.AreDropped(word);
          return hn::BitCast(d, OddEven(hn::BitCast(halves, hn::VecFromMask(d, odd)),
                                        hn::BitCast(halves, hn::VecFromMask(d, even))));
        });
  }

  // A vector's worth, from element i of them.
  SILUET_INLINE auto At(size_t i) const {
    const hn::ScalableTag<T> d;
    const hn::RebindToSigned<decltype(d)> wide;
    const auto* flags = reinterpret_cast<const int16_t*>(pairs_.data()) + skipped_ + i;
    const auto narrow = hn::LoadU(hn::Rebind<int16_t, decltype(d)>(), flags);
    return hn::MaskFromVec(hn::BitCast(d, hn::PromoteTo(wide, narrow)));
  }

 private:
  // Sixteen set bits for each dropped element. FillWords may write four vectors more than needed.
  alignas(64) std::array<uint32_t, kCapacity / 2 + HWY_MAX_BYTES> pairs_;
  size_t skipped_;
};

template <class T, class Visit>
void ForEachRun(const Executor* executor, size_t count, const Visit& visit) {
  ParallelFor(executor, count, kTaskBytes / sizeof(T), [&](size_t begin, size_t end) HWY_ATTR {
    for (; begin < end; begin += kTileElements<T>) {
      visit(Tile::Run(begin, std::min(kTileElements<T>, end - begin)));
    }
  });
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

    const DropoutMask<T, kTileElements<T>> mask(shared_dropping, seed, dropout.stream, tile.offset,
                                                tile.Size());
    T* result = stage.Open(out, tile, buffer.data());
    const auto dropping = shared_dropping;  // a copy that no store can alias
    if (forward) {
      ForEachSpot<T>(0, tile.Size(), [&](Spot<T> spot) SILUET_LAMBDA {
        spot.Store(dropping.Output(mask.At(spot.index), spot.Load(y)), result);
      });
    } else {
      ForEachSpot<T>(0, tile.Size(), [&](Spot<T> spot) SILUET_LAMBDA {
        spot.Store(dropping.Gradient(mask.At(spot.index), spot.Load(y)), result);
      });
    }
    stage.Close(out, tile, result);
  });
}

}  // namespace siluet::SILUET_TARGET

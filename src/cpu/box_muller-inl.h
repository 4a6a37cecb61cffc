namespace siluet::SILUET_TARGET {

// Normal numbers, a pair from each pair of random words.
template <class T>
void FillNormal(siluet_dtype dtype, double deviation, uint64_t seed, void* out, size_t count,
                const Executor* executor) {
  constexpr uint64_t kStream = ~uint64_t{0};  // away from dropout's, under the same seed
  const Stage<T> stage(dtype);
  ForEachRun<T>(executor, count, [&](const Tile& tile) HWY_ATTR {
    alignas(64) std::array<uint32_t, kTileElements<T>> words;
    FillWords<10>(seed, kStream, tile.offset / 4, tile.Size(), words.data(),
                  [](auto word) SILUET_LAMBDA { return word; });
    Buffer<T> buffer;
    const hn::ScalableTag<T> d;
    const hn::Rebind<uint32_t, decltype(d)> du;
    const auto uniform = [&](auto word) SILUET_LAMBDA {  // above 0, and at most 1
      if constexpr (std::is_same_v<T, float>) {
        return MulAdd(hn::ConvertTo(d, word), hn::Set(d, 0x1p-32), hn::Set(d, 0x1p-33));
      } else {
        return MulAdd(hn::PromoteTo(d, word), hn::Set(d, 0x1p-32), hn::Set(d, 0x1p-33));
      }
    };
    for (size_t i = 0; i < tile.Size(); i += 2 * hn::Lanes(d)) {
      hn::Vec<decltype(du)> first;
      hn::Vec<decltype(du)> second;
      hn::LoadInterleaved2(du, &words[i], first, second);
      const auto square = Mul(hn::Log(d, uniform(first)), hn::Set(d, -2));
      const auto radius = Mul(Sqrt(square), hn::Set(d, deviation));
      Lanes<T> sine;
      Lanes<T> cosine;
      hn::SinCos(d, Mul(uniform(second), hn::Set(d, 2 * std::numbers::pi)), sine, cosine);
      hn::StoreInterleaved2(Mul(radius, cosine), Mul(radius, sine), d, &buffer[i]);
    }
    stage.Write(out, tile, buffer.data());
  });
}

}  // namespace siluet::SILUET_TARGET

namespace siluet::SILUET_TARGET {

template <class U>
using Words = std::array<U, 4>;

// Philox4x32 (Salmon, Moraes, Dror and Shaw, 2011): four random words for each counter. A round
// waits on the last, so several counters go through them together.
template <int kRounds, class U, size_t kCount>
SILUET_INLINE std::array<Words<U>, kCount> Philox(std::array<Words<U>, kCount> counters,
                                                  uint64_t key) {
  auto key_low = static_cast<uint32_t>(key);
  auto key_high = static_cast<uint32_t>(key >> 32);
  SILUET_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    SILUET_UNROLL
    for (size_t i = 0; i < kCount; ++i) {
      Words<U>& counter = counters[i];
      const Pair<U> first = WideProduct(counter[0], SplatWord<U>(0xD2511F53));
      const Pair<U> second = WideProduct(counter[2], SplatWord<U>(0xCD9E8D57));
      counter = {Xor3(second.hi, counter[1], SplatWord<U>(key_low)), second.lo,
                 Xor3(first.hi, counter[3], SplatWord<U>(key_high)), first.lo};
    }
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counters;
}

// Adding `lane` must not carry out of the low word of `first`.
template <class U>
SILUET_INLINE Words<U> Counter(uint64_t stream, uint64_t first, U lane) {
  return {Add(SplatWord<U>(static_cast<uint32_t>(first)), lane), SplatWord<U>(first >> 32),
          SplatWord<U>(static_cast<uint32_t>(stream)), SplatWord<U>(stream >> 32)};
}

// For each lane, the words of counter first + lane in a stream.
template <int kRounds, class U, class... More>
SILUET_INLINE auto RandomWords(uint64_t seed, uint64_t stream, uint64_t first, U lane,
                               More... more) {
  return Philox<kRounds, U, 1 + sizeof...(More)>(
      {Counter(stream, first, lane), Counter(stream, first, more)...}, seed);
}

}  // namespace siluet::SILUET_TARGET

namespace siluet::SILUET_TARGET {

// out[i] = table[x[i]], for a table of 256 bytes.
inline void TranslateBytes(const uint8_t* table, const uint8_t* x, uint8_t* out, size_t count) {
  size_t i = 0;
  // Sixteen shuffles of sixteen entries each beat single loads only on wide vectors.
  if constexpr (HWY_MAX_BYTES > 16) {
    const hn::ScalableTag<uint8_t> d;
    for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
      const auto codes = hn::LoadU(d, x + i);
      const auto column = And(codes, hn::Set(d, 0x0F));
      const auto row = And(codes, hn::Set(d, 0xF0));
      auto result = hn::Zero(d);
      SILUET_UNROLL
      for (unsigned start = 0; start < 256; start += 16) {
        const auto entries = hn::TableLookupBytes(hn::LoadDup128(d, table + start), column);
        result = IfThenElse(Eq(row, hn::Set(d, start)), entries, result);
      }
      hn::StoreU(result, d, out + i);
    }
  }
  for (; i < count; ++i) out[i] = table[x[i]];
}

}  // namespace siluet::SILUET_TARGET

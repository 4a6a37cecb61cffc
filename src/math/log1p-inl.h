namespace siluet::SILUET_TARGET {

// ln(1 + x) for 0 ≤ x ≤ 1, a range short enough to need no reduction.
template <class Range, class V>
SILUET_INLINE V Log1p(Range /*range*/, V x) {
  return MulAdd(Mul(x, x), Polynomial<kLog1p<Aim<Range, V>>>(x), x);
}

}  // namespace siluet::SILUET_TARGET

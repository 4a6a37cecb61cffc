// A 16-bit type has few enough values that a function's results fit in a table.

namespace siluet::SILUET_TARGET {

// A forward kernel without a parameter, from a table of its own results that the first long call
// fills. Looking up takes a little over a cycle an element, so this suits only a slower kernel.
template <cpu::Kernel kKernel>
void Tabulated(const Operands& operands, size_t begin, size_t end) {
  constexpr size_t kWorthFetching = 4096;  // elements, to repay bringing the table into cache
  if (end - begin < kWorthFetching) return kKernel(operands, begin, end);

  struct Table {
    Table() {
      std::ranges::iota(results, uint16_t{0});
      kKernel({.x = results.data(), .out = results.data()}, 0, results.size());
    }
    std::array<uint16_t, size_t{1} << 16> results;
  };
  static const Table table;

  const auto* x = static_cast<const uint16_t*>(operands.x);
  auto* out = static_cast<uint16_t*>(operands.out);
  HWY_UNROLL(8)
  for (size_t i = begin; i < end; ++i) out[i] = table.results[x[i]];
}

}  // namespace siluet::SILUET_TARGET

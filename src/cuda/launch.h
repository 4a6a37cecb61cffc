// A kernel is a body, called as body(block, thread), and a form that says what becomes of the
// results. Bodies never wait for one another, so a loop on the host can run them too.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>

namespace siluet::cuda {

inline constexpr unsigned kBlockThreads = 256;
inline constexpr unsigned kWarpThreads = 32;

// The 16 bytes that a thread moves at a time.
struct alignas(16) Pack {
  std::array<uint32_t, 4> words;
};

enum class Form : uint8_t {
  kIndependent,
  // The block's results are added, and given to body.Finish(block, 0, sum).
  kBlockSum,
  // Threads stand in rows of body.Across(), and each returns several columns of its row. Each
  // column's sum is given to body.Finish(block, column, sum).
  kColumnSums,
  // Threads stand in teams of body.Across(), a power of two. Each thread's team's sum is given to
  // body.Finish(block, thread, sum), which may go through the data again.
  kTeamSums,
};

// One thread's part of kColumnSums, once every result is in.
template <class Body, class Results>
#ifdef __CUDACC__
__device__
#endif
    void FinishColumn(const Body& body, const Results& results, unsigned block, unsigned column) {
  constexpr unsigned kEach = std::tuple_size_v<typename Results::value_type>;
  const unsigned across = body.Across();
  if (column >= across * kEach) return;
  auto sum = results[column / kEach][column % kEach];
  for (unsigned thread = column / kEach + across; thread < kBlockThreads; thread += across) {
    sum = sum + results[thread][column % kEach];
  }
  body.Finish(block, column, sum);
}

}  // namespace siluet::cuda

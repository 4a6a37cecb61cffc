#include <print>
#include <ranges>
#include <siluet/siluet.hpp>
#include <vector>

int main() {
  const std::vector<float> x{-4, -1.28F, 0, 1, 4};
  std::vector<float> y(x.size());
  siluet::silu(x, y);

  std::vector<float> grad(x.size(), 1);
  siluet::silu_backward(grad, x, grad);  // in place

  for (const auto [input, value, slope] : std::views::zip(x, y, grad)) {
    std::println("{:5.2f} {:7.4f} {:7.4f}", input, value, slope);
  }
}

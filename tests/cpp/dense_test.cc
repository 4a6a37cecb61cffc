#include "siluet/dense.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "cpp/support.h"
#include "cpu/dense.h"
#include "cpu/targets.h"
#include "runtime/pool.h"

namespace siluet::testing {
namespace {

using Floats = std::vector<float>;

struct Exact {
  Exact(size_t height, size_t width) : rows(height), columns(width), values(height * width) {}
  Exact(const Floats& floats, size_t height, size_t width)
      : rows(height), columns(width), values(floats.begin(), floats.end()) {}

  double At(size_t row, size_t column) const { return values[row * columns + column]; }

  template <class Entry>
  static Exact Of(size_t rows, size_t columns, const Entry& entry) {
    Exact matrix(rows, columns);
    for (size_t i = 0; i < rows * columns; ++i) matrix.values[i] = entry(i / columns, i % columns);
    return matrix;
  }

  Exact T() const {
    return Of(columns, rows, [&](size_t i, size_t j) { return At(j, i); });
  }

  Exact operator*(const Exact& right) const {
    return Of(rows, right.columns, [&](size_t i, size_t j) {
      double sum = 0;
      for (size_t k = 0; k < columns; ++k) sum += At(i, k) * right.At(k, j);
      return sum;
    });
  }

  size_t rows;
  size_t columns;
  std::vector<double> values;
};

void ExpectNear(const Floats& actual, const Exact& exact) {
  ASSERT_EQ(actual.size(), exact.values.size());
  double largest = 1;
  for (const double value : exact.values) largest = std::max(largest, std::abs(value));
  for (size_t i = 0; i < actual.size(); ++i)
    ASSERT_NEAR(actual[i], exact.values[i], 4e-6 * largest) << i;
}

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double SiluSlope(double x) { return Sigmoid(x) * (1 + x * Sigmoid(-x)); }

// Below, at and above a strip, a block, a band, a panel and a slice.
constexpr std::array<std::array<size_t, 3>, 8> kShapes{{{1, 1, 1},
                                                        {0, 3, 2},
                                                        {5, 15, 17},
                                                        {6, 16, 64},
                                                        {25, 33, 65},
                                                        {145, 7, 130},
                                                        {13, 289, 47},
                                                        {300, 40, 31}}};

TEST(Product, IsRightOnEveryTargetWithEitherFactorTransposed) {
  for (const cpu::Target& target : cpu::Targets()) {
    if (!target.supported) continue;
    for (const auto& shape : kShapes) {
      const auto [rows, depth, columns] = shape;
      const Floats a = Normal<float>(rows * depth, 1);
      const Floats b = Normal<float>(depth * columns, 2);
      for (const int flips : {0, 1, 2, 3}) {
        const bool flip_a = flips % 2 == 1;
        const bool flip_b = flips >= 2;
        const cpu::Product product{rows,
                                   columns,
                                   depth,
                                   {a.data(), flip_a ? 1 : depth, flip_a ? rows : 1},
                                   {b.data(), flip_b ? 1 : columns, flip_b ? depth : 1}};
        Floats out(rows * columns);
        target.dense().MultiplyInParallel(
            product, {0, rows}, &kSerialExecutor,
            [&](const cpu::Block& block) { target.dense().Store(block, {out.data(), shape[2]}); });
        ExpectNear(out, (flip_a ? Exact(a, depth, rows).T() : Exact(a, rows, depth)) *
                            (flip_b ? Exact(b, columns, depth).T() : Exact(b, depth, columns)));
      }
    }
  }
}

TEST(Dense, MatchesItsDefinitionBothWays) {
  for (const auto& [rows, inputs, outputs] : kShapes) {
    const Floats x = Normal<float>(rows * inputs, 1, 1);
    const Floats weight = Normal<float>(inputs * outputs, 2, 1 / std::sqrt(inputs));
    const Floats bias = Normal<float>(outputs, 3);
    const Floats grad = Normal<float>(rows * outputs, 4);
    const Mask mask{.p = 0.25, .seed = 5, .stream = 6};
    Floats kept(grad.size(), 1);
    dropout(SILUET_IDENTITY, mask, kept, kept);

    Dense layer(SILUET_SILU, inputs, weight, bias);
    Floats out(grad.size());
    Floats grad_x(x.size());
    Floats grad_weight(weight.size(), NAN);
    Floats grad_bias(outputs, NAN);
    layer.forward(x, out, mask);
    layer.backward(grad, x, grad_x, grad_weight, grad_bias);

    const Exact products = Exact(x, rows, inputs) * Exact(weight, inputs, outputs);
    const auto each = [&](const auto& f) {
      return Exact::Of(products.rows, products.columns, [&](size_t i, size_t j) {
        return f(products.At(i, j) + bias[j], i * products.columns + j);
      });
    };
    const Exact grad_sums =
        each([&](double z, size_t i) { return grad[i] * kept[i] * SiluSlope(z); });
    ExpectNear(out, each([&](double z, size_t i) { return kept[i] * z * Sigmoid(z); }));
    ExpectNear(grad_x, grad_sums * Exact(weight, inputs, outputs).T());
    ExpectNear(grad_weight, Exact(x, rows, inputs).T() * grad_sums);
    ExpectNear(grad_bias, Exact(Floats(rows, 1), 1, rows) * grad_sums);
    layer.infer(x, out);
    ExpectNear(out, each([&](double z, size_t) { return z * Sigmoid(z); }));
  }
}

TEST(Dense, PassesNoGradientThroughAFlatPart) {
  const Floats x{1};
  const Floats weight{-1, 4};
  const Floats bias{0, 0};
  Dense layer(SILUET_RELU, 1, weight, bias);
  Floats out(2);
  Floats grad_x(1);
  Floats grad_weight(2);
  Floats grad_bias(2);
  layer.forward(x, out);
  layer.backward(Floats{INFINITY, 0.25}, x, grad_x, grad_weight, grad_bias);
  EXPECT_EQ(grad_x, Floats{1});
  EXPECT_EQ(grad_weight, (Floats{0, 0.25}));
}

TEST(FeedForward, MatchesItsDefinitionBothWays) {
  for (const auto& [rows, width, hidden] : kShapes) {
    const Floats x = Normal<float>(rows * width, 1, 1);
    const Floats grad = Normal<float>(rows * width, 2, 1);
    std::array<Floats, 3> weights;
    for (size_t i = 0; i < 3; ++i)
      weights[i] = Normal<float>(width * hidden, 3 + i, 1 / std::sqrt(width));
    std::array<Floats, 3> gradients = weights;
    Floats out(x.size());
    Floats grad_x(x.size());
    FeedForward block(width, {weights[0], weights[1], weights[2]});
    block.forward(x, out);
    for (int again = 0; again < 2; ++again)
      block.backward(grad, x, grad_x, {gradients[0], gradients[1], gradients[2]});

    const Exact input(x, rows, width);
    const Exact w(weights[0], width, hidden);
    const Exact v(weights[1], width, hidden);
    const Exact down(weights[2], hidden, width);
    const Exact gate = input * w;
    const Exact up = input * v;
    const Exact of_product = Exact(grad, rows, width) * down.T();
    const auto each = [&](const auto& f) {
      return Exact::Of(gate.rows, gate.columns, [&](size_t i, size_t j) {
        return f(gate.At(i, j), up.At(i, j), of_product.At(i, j));
      });
    };
    const Exact product = each([](double g, double u, double) { return g * Sigmoid(g) * u; });
    const Exact of_gate = each([](double g, double u, double d) { return d * SiluSlope(g) * u; });
    const Exact of_up = each([](double g, double, double d) { return d * g * Sigmoid(g); });
    const Exact through_gate = of_gate * w.T();
    const Exact through_up = of_up * v.T();
    ExpectNear(out, product * down);
    ExpectNear(grad_x, Exact::Of(rows, width, [&](size_t i, size_t j) {
                 return through_gate.At(i, j) + through_up.At(i, j);
               }));
    ExpectNear(gradients[0], input.T() * of_gate);
    ExpectNear(gradients[1], input.T() * of_up);
    ExpectNear(gradients[2], product.T() * Exact(grad, rows, width));
  }
}

TEST(Dense, NamesBadArguments) {
  Floats square(9);
  Floats other(9);
  Dense layer(SILUET_SELU, 3, square);
  EXPECT_TRUE(Refuses([&] { Dense(SILUET_SELU, 2, square); }, "weight has 9 elements"));
  EXPECT_TRUE(Refuses([&] { layer.infer(other, other); }, "overlaps"));
  EXPECT_TRUE(Refuses([&] { layer.backward(other, other, {}, {}); }, "forward's output"));
  EXPECT_TRUE(Refuses([&] { layer.forward(square, other, {.p = 2, .seed = 0}); }, "p is 2"));
}

}  // namespace
}  // namespace siluet::testing

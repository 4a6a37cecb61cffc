#include "siluet/network.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>
#include <ranges>

#include "cpp/allocations.h"
#include "cpp/support.h"

namespace siluet::testing {
namespace {

constexpr std::array kNormalizations{SILUET_NO_NORM, SILUET_BATCH_NORM, SILUET_LAYER_NORM};

// The class is the quadrant of the first two of five columns.
struct Quadrants {
  explicit Quadrants(size_t rows) : x(Normal<float>(5 * rows, 1, 1)), weights(rows) {
    for (size_t row = 0; row < rows; ++row) {
      classes.push_back((x[5 * row] > 0 ? 2.0F : 0.0F) + (x[5 * row + 1] > 0 ? 1.0F : 0.0F));
      weights[row] = static_cast<float>(1 + row % 3);
    }
  }

  Table AsTable() const { return {x, classes, weights}; }

  std::vector<float> x;
  std::vector<float> classes;
  std::vector<float> weights;
};

std::vector<uint32_t> Rows(uint32_t begin, uint32_t end) {
  std::vector<uint32_t> rows(end - begin);
  std::ranges::iota(rows, begin);
  return rows;
}

TEST(Network, GradientsMatchFiniteDifferences) {
  const Quadrants data(30);
  const std::vector<float> values = Normal<float>(4 * data.classes.size(), 2, 1);
  for (const siluet_normalization normalization : kNormalizations) {
    for (const siluet_task task : {SILUET_CLASSIFICATION, SILUET_REGRESSION}) {
      Network network({5, {7, 6}, 4, task, SILUET_SILU, normalization}, 3);
      const Table table{data.x, task == SILUET_REGRESSION ? values : data.classes, data.weights};
      const Noise noise{0.2,
                        task == SILUET_REGRESSION ? SILUET_PLAIN_DROPOUT : SILUET_ALPHA_DROPOUT, 4};
      const std::vector<float> gradient = network.diagnose(table, noise).gradient;
      for (size_t i = 0; i < gradient.size(); ++i) {
        constexpr float kStep = 1.0F / 256;
        const auto loss_at = [&](float change) {
          Network changed = network;
          changed.parameters()[i] += change;
          return changed.diagnose(table, noise).loss;
        };
        const auto slope = [&](float step) {
          return (loss_at(step) - loss_at(-step)) / (2 * step);
        };
        // Richardson's extrapolation, since BatchNorm bends the loss sharply.
        ASSERT_NEAR(gradient[i], (4 * slope(kStep) - slope(2 * kStep)) / 3, 2e-4)
            << normalization << ", " << i;
      }
    }
  }
}

TEST(Network, LearnsTheSameBitsOnAnyNumberOfThreads) {
  const Quadrants data(1500);
  const auto training_rows = Rows(0, 1201);
  const auto validation_rows = Rows(1201, 1500);
  for (const siluet_normalization normalization : kNormalizations) {
    std::vector<Network> networks(
        3, Network({5, {130, 100}, 4, SILUET_CLASSIFICATION, SILUET_SELU, normalization}, 1));
    for (size_t i = 0; i < networks.size(); ++i) {
      Training training{.training_rows = training_rows, .validation_rows = validation_rows};
      training.options.max_epochs = 8;
      training.options.noise = {0.02, SILUET_SUITED_DROPOUT, 7};
      training.options.threads = static_cast<int>(1 + i * i);
      EXPECT_LT(networks[i].train(data.AsTable(), training).validation_loss, 0.25);
      EXPECT_TRUE(SameBits(networks[i].parameters(), networks[0].parameters()));
    }
    std::vector<float> all(4 * data.classes.size());
    std::vector<float> last(4);
    networks[0].predict(data.x, all, 3);
    networks[0].predict(std::span(data.x).last(5), last, 1);
    EXPECT_TRUE(SameBits(last, std::span(all).last(4)));
  }
}

TEST(Network, AllocatesNothingInAStep) {
  const Quadrants data(600);
  const auto validation_rows = Rows(0, 100);
  for (const siluet_normalization normalization : kNormalizations) {
    Network network({5, {128, 128}, 4, SILUET_CLASSIFICATION, SILUET_SELU, normalization}, 1);
    std::array<size_t, 4> counts{};
    Training training{.validation_rows = validation_rows};
    training.options.max_epochs = 3;
    training.options.noise.dropout = 0.1;
    training.on_progress = [&](const Progress& progress) {
      if (progress.is_epoch_end) counts[progress.epochs] = AllocationCount();
      return true;
    };
    counts[0] = AllocationCount();
    network.train(data.AsTable(), training);
    EXPECT_GT(counts[1], counts[0]);
    EXPECT_EQ(counts[3], counts[1]);
  }
}

TEST(Network, StopsEarlyAndRestoresTheBestEpoch) {
  const std::vector<float> x = Normal<float>(2000, 1, 1);
  const std::vector<float> noise = Normal<float>(200, 2, 1);
  const auto training_rows = Rows(0, 100);
  const auto validation_rows = Rows(100, 200);
  Network network({10, {64, 64}, 1, SILUET_REGRESSION}, 1);
  std::vector<double> losses;
  Training training{.training_rows = training_rows, .validation_rows = validation_rows};
  training.options.max_epochs = 1000;
  training.options.is_annealed = false;
  training.on_progress = [&](const Progress& progress) {
    if (progress.is_epoch_end) losses.push_back(progress.validation_loss);
    return true;
  };
  const Progress best = network.train({x, noise}, training);
  EXPECT_EQ(losses.size(), best.epochs + training.options.patience);
  EXPECT_EQ(best.validation_loss, std::ranges::min(losses));
  const Table held_out{std::span(x).last(1000), std::span(noise).last(100)};
  EXPECT_NEAR(network.diagnose(held_out).loss, best.validation_loss, 1e-5);
}

TEST(Network, WeightsShiftTheProbabilitiesOfLikeRows) {
  const std::vector<float> x(2);
  const std::vector<float> classes{0, 1};
  const std::vector<float> row_weights{1, 2};
  const std::vector<float> class_weights{1, 1.5};
  Network network({1, {}, 2});
  Training training{.class_weights = class_weights};
  training.options.max_epochs = 500;
  training.options.rate = 0.05;
  training.options.weight_decay = 0;
  network.train({x, classes, row_weights}, training);
  std::vector<float> probabilities(4);
  network.predict(x, probabilities);
  EXPECT_NEAR(probabilities[1], 0.75, 1e-3);
}

TEST(Network, ACallbackCancelsAndItsExceptionPassesThrough) {
  const Quadrants data(100);
  Network network({5, {8}, 4}, 1);
  Training training{.on_progress = [](const Progress& progress) { return progress.epochs < 2; }};
  EXPECT_EQ(network.train(data.AsTable(), training).epochs, 2U);
  training.on_progress = [](const Progress&) -> bool { throw std::out_of_range("mine"); };
  EXPECT_THROW(network.train(data.AsTable(), training), std::out_of_range);
}

TEST(Network, CancelledAtItsLastEpochItIsCalibratedAllTheSame) {
  const Quadrants data(300);
  const auto validation_rows = Rows(0, 100);
  std::vector<Network> networks(2, Network({5, {8}, 4}, 1));
  Training training{.validation_rows = validation_rows};
  training.options.max_epochs = 3;
  networks[0].train(data.AsTable(), training);
  training.on_progress = [](const Progress& progress) { return progress.epochs < 3; };
  networks[1].train(data.AsTable(), training);
  EXPECT_TRUE(SameBits(networks[0].parameters(), networks[1].parameters()));
}

TEST(Network, FeaturesArePiecewiseLinearInNearAndFarColumns) {
  for (const uint32_t far : {1U, 39U}) {
    Architecture architecture{40, {}, 1, SILUET_REGRESSION};
    architecture.features = {{far, 1, 3, 10, 2, -1, -2, -3}, {0, 0, 0, 0, 0, 0, 0, 100}};
    Network network(architecture);
    std::ranges::copy(std::array{1.0F, 1.0F, 0.0F}, network.parameters().begin());
    std::vector<float> x(200);
    const std::array values{0.0F, 1.0F, 2.5F, INFINITY, NAN};
    for (size_t row = 0; row < values.size(); ++row) x[40 * row + far] = values[row];
    x[0] = NAN;
    std::vector<float> out(5);
    network.predict(x, out);
    EXPECT_EQ(out, (std::vector<float>{99, 10, 13, -2, -3}));
  }
}

TEST(Network, ALateDivergenceKeepsTheBestEpoch) {
  const auto validation = Rows(400, 500);
  const auto training_rows = Rows(0, 400);
  const auto train = [&](bool diverges) {
    Quadrants data(500);
    Network network({5, {16, 16}, 4}, 1);
    Training training{.training_rows = training_rows, .validation_rows = validation};
    training.options.batch_size = 16;
    training.on_progress = [&](const Progress& progress) {
      if (progress.epochs < 20) return true;
      if (diverges) data.x[0] = 1e30F;
      return diverges;
    };
    EXPECT_LE(network.train(data.AsTable(), training).epochs, 20);
    return std::ranges::to<std::vector>(network.parameters());
  };
  EXPECT_EQ(train(true), train(false));
}

TEST(Network, NamesWhatItRefusesAndKeepsItsParameters) {
  Quadrants data(50);
  Network network({5, {16, 16}, 4}, 1);
  const Network before = network;
  Training training;
  const auto train = [&] { network.train(data.AsTable(), training); };
  training.options.rate = 100;
  EXPECT_TRUE(Refuses(train, "diverged"));
  training.options.weight_decay = 1;
  EXPECT_TRUE(Refuses(train, "the weight decay times the rate is 100"));
  const auto beyond = Rows(49, 51);
  training = {.validation_rows = beyond};
  EXPECT_TRUE(Refuses(train, "row 50 of 50"));
  data.weights[3] = -1;
  EXPECT_TRUE(Refuses(train, "row 3 has the weight -1"));
  data.x[6] = NAN;
  EXPECT_TRUE(Refuses(train, "row 1 has the input nan"));
  std::vector<float> out(200);
  EXPECT_TRUE(Refuses([&] { network.predict(data.x, out); }, "row 1 has the input nan"));
  data.classes[2] = 4;
  EXPECT_TRUE(Refuses(train, "the classes are 0 to 3"));
  EXPECT_TRUE(Refuses([&] { network.train({}); }, "no rows"));
  EXPECT_TRUE(SameBits(network.parameters(), before.parameters()));
  EXPECT_TRUE(Refuses([] { Network({5, {1'000'000'000}, 4}); }, "must be from 1 to 65536"));
  EXPECT_TRUE(Refuses([] { Network({5, {65536, 65536}, 4}); }, "the limit is 268435456"));
}

TEST(Moments, MatchClosedFormsAndSeluHoldsStill) {
  const Moments relu = moments_after(SILUET_RELU, {0, 4});
  EXPECT_NEAR(relu.mean, std::sqrt(2 / std::numbers::pi), 1e-7);
  EXPECT_NEAR(relu.variance, 2 - 2 / std::numbers::pi, 1e-7);
  const Moments selu = fixed_point(SILUET_SELU, 1);
  EXPECT_NEAR(selu.mean, 0, 1e-6);
  EXPECT_NEAR(selu.variance, 1, 1e-6);
  EXPECT_LT(fixed_point(SILUET_RELU, 1).variance, 1e-20);
  EXPECT_EQ(fixed_point(SILUET_RELU, 2).variance, INFINITY);
}

}  // namespace
}  // namespace siluet::testing

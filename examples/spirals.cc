// Trains a self-normalizing network to tell two spirals apart.

#include <cmath>
#include <numbers>
#include <print>
#include <siluet/network.hpp>

int main() {
  constexpr std::uint32_t kRows = 2000;
  std::vector<float> x;
  std::vector<float> classes;
  std::vector<std::uint32_t> training_rows;
  std::vector<std::uint32_t> validation_rows;
  for (std::uint32_t row = 0; row < kRows; ++row) {
    const float radius = 0.2F + 2.2F * static_cast<float>(row) / kRows;  // for a variance near 1
    const float angle = 4 * radius + std::numbers::pi_v<float> * static_cast<float>(row % 2);
    x.insert(x.end(), {radius * std::cos(angle), radius * std::sin(angle)});
    classes.push_back(static_cast<float>(row % 2));
    (row % 5 == 0 ? validation_rows : training_rows).push_back(row);
  }

  siluet::Network network({.columns = 2, .hidden = {64, 64, 64, 64}, .outputs = 2}, /*seed=*/1);
  for (const siluet_layer_signal& layer : network.diagnose({x, classes}).layers) {
    std::println("mean {:5.2f}, variance {:.2f}", layer.mean, layer.variance);
  }

  siluet::Training training{.training_rows = training_rows, .validation_rows = validation_rows};
  training.options.batch_size = 32;
  training.on_progress = [](const siluet::Progress& progress) {
    if (progress.is_epoch_end && progress.epochs % 16 == 0) {
      std::println("epoch {}: loss {:.4f}", progress.epochs, progress.training_loss);
    }
    return true;
  };
  network.train({x, classes}, training);

  std::vector<float> probabilities(2 * classes.size());
  network.predict(x, probabilities);
  std::size_t wrong = 0;
  for (const std::size_t row : validation_rows)
    wrong += probabilities[2 * row + row % 2] < 0.5F ? 1 : 0;
  std::println("{} of {} held-out points are wrong", wrong, validation_rows.size());
}

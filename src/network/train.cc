// The training loop.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>

#include "network/optimizer.h"
#include "network/threads.h"
#include "network/validation.h"
#include "runtime/checks.h"

namespace siluet::network {
namespace {

constexpr std::chrono::milliseconds kReportInterval{50};

// A loss this many times the first, for a whole epoch, will not come back to a useful model.
constexpr double kDivergence = 100;

siluet_training Checked(const siluet_training& options, const Layout& layout) {
  const auto check = [](const char* name, double value, double lowest, double highest) {
    if (value >= lowest && value <= highest) return;
    Refuse(name, " is ", value, ", but must be from ", lowest, " to ", highest);
  };
  // Equal batches are at least half as large, and BatchNorm needs two rows.
  const double smallest_batch = layout.spec.normalization == SILUET_BATCH_NORM ? 3 : 1;
  check("max_epochs", static_cast<double>(options.max_epochs), 0, 1e9);
  check("batch_size", static_cast<double>(options.batch_size), smallest_batch, 1e10);
  check("the rate", options.rate, 1e-30, 1e30);
  check("the weight decay times the rate", options.weight_decay * options.rate, 0, 1);
  check("the input scaling", options.input_scaling, 0, 1e6);
  check("averaging", options.averaging, 0, 1);
  return options;
}

// The mean weight of some rows.
double CheckRows(const char* name, std::span<const uint32_t> rows, const siluet_table& table,
                 const Loss& loss) {
  double total = 0;
  for (const uint32_t row : rows) {
    if (row >= table.rows) Refuse("the ", name, " rows include row ", row, " of ", table.rows);
    total += loss.Weight(row);
  }
  if (total == 0 || !std::isfinite(total))
    Refuse("the weights of the ", name, " rows sum to ", total);
  return total / static_cast<double>(rows.size());
}

std::vector<uint32_t> TrainingRows(siluet_selection selection, size_t table_rows) {
  if (selection.count > 0)
    return {NotNull("the training rows", selection.rows), selection.rows + selection.count};
  std::vector<uint32_t> rows(table_rows);
  std::ranges::iota(rows, 0);
  return rows;
}

class Trainer {
 public:
  Trainer(const Layout& layout, const siluet_table& table, const siluet_training& options)
      : layout_(layout),
        options_(Checked(options, layout)),
        x_(table.x),
        loss_(layout, table, options.class_weights),
        order_(TrainingRows(options.training, table.rows)),
        mean_weight_(CheckRows("training", order_, table, loss_)),
        batches_(DivideRoundingUp(order_.size(), options.batch_size)),
        losses_(DivideRoundingUp(order_.size(), batches_)),
        workers_(ThreadsFor(layout, 2 * losses_.size(), options.threads)),
        pass_(layout, workers_, losses_.size(), options.noise),
        optimizer_(layout, options, options.max_epochs * batches_, workers_),
        random_(options.noise.seed),
        kept_(layout.Parameters().begin(), layout.Parameters().end()) {
    if (layout.spec.normalization == SILUET_BATCH_NORM && order_.size() < 2) {
      Refuse("BatchNorm needs at least two training rows");
    }
    const auto [rows, count] = options.validation;
    if (count == 0) return;
    CheckRows("validation", {NotNull("the validation rows", rows), count}, table, loss_);
    validation_.emplace(layout, loss_, Batch{table.x, count, rows}, workers_);
  }

  siluet_progress Run() {
    siluet_progress best = progress_;
    while (progress_.epochs < options_.max_epochs && TryEpoch(best)) {
      if (!validation_ || best.epochs == 0 || progress_.validation_loss < best.validation_loss) {
        best = progress_;
        std::ranges::copy(optimizer_.Result(), kept_.begin());
      }
      if (!Report(true) ||
          (options_.patience > 0 && progress_.epochs - best.epochs >= options_.patience))
        break;
    }
    if (validation_ && layout_.Classifies() && best.epochs > 0)
      validation_->Calibrate(kept_.data());
    if (!std::ranges::all_of(kept_, [](float parameter) { return std::isfinite(parameter); }))
      Diverge(NAN);
    std::ranges::copy(kept_, layout_.spec.parameters);
    return best;
  }

 private:
  // False if it was cancelled, or if it diverged after an epoch that is worth keeping.
  bool TryEpoch(const siluet_progress& best) {
    try {
      return RunEpoch();
    } catch (const std::invalid_argument&) {
      const bool has_learned = validation_ && best.epochs > 0 && best.training_loss < first_loss_;
      if (!(has_diverged_ && has_learned)) throw;
      return false;
    }
  }

  // False if it was cancelled.
  bool RunEpoch() {
    // Not std::shuffle, whose order differs between standard libraries.
    for (size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[random_() % i]);
    const Batch all{x_, order_.size(), order_.data()};
    double total = 0;
    for (size_t b = 0; b < batches_; ++b) {
      const Batch batch = all.Part(all.count * b / batches_, all.count * (b + 1) / batches_);
      total += Step(batch) * static_cast<double>(batch.count);
      if (std::chrono::steady_clock::now() >= next_report_ && !Report(false)) return false;
    }
    progress_.training_loss = total / static_cast<double>(all.count);
    if (progress_.training_loss > kDivergence * first_loss_) Diverge(progress_.training_loss);
    if (validation_) {
      progress_.validation_loss = validation_->Score(optimizer_.Result().data());
      if (!std::isfinite(progress_.validation_loss)) Diverge(progress_.validation_loss);
    }
    ++progress_.epochs;
    return true;
  }

  double Step(const Batch& batch) {
    const double per_weight = 1 / (mean_weight_ * static_cast<double>(batch.count));
    pass_.Run(optimizer_.Parameters(), batch, [&](size_t i, float* outputs) {
      const auto share = static_cast<float>(loss_.Weight(batch.Row(i)) * per_weight);
      losses_[i] = share * loss_.Differentiate(batch.Row(i), outputs, share);
    });
    optimizer_.Step(pass_);
    const double loss = std::accumulate(losses_.data(), losses_.data() + batch.count, 0.0);
    if (!std::isfinite(loss)) Diverge(loss);
    if (first_loss_ == 0) first_loss_ = std::max(loss, 1.0);
    return loss;
  }

  bool Report(bool is_epoch_end) {
    progress_.is_epoch_end = is_epoch_end;
    const bool goes_on =
        options_.on_progress == nullptr || options_.on_progress(options_.context, &progress_);
    next_report_ = std::chrono::steady_clock::now() + kReportInterval;
    return goes_on;
  }

  [[noreturn]] void Diverge(double loss) {
    has_diverged_ = true;
    Refuse("training diverged in epoch ", progress_.epochs + 1, ", with a loss of ", loss,
           "; lower the learning rate, which is ", options_.rate);
  }

  const DefaultFloatModes modes_;
  const Layout& layout_;
  const siluet_training options_;
  const float* x_;
  Loss loss_;
  std::vector<uint32_t> order_;
  double mean_weight_;
  size_t batches_;
  std::vector<float> losses_;  // of a batch's rows
  Workers workers_;
  Pass pass_;
  Optimizer optimizer_;
  std::optional<Validation> validation_;
  std::mt19937_64 random_;
  Floats kept_;

  siluet_progress progress_{0, true, NAN, NAN};
  double first_loss_ = 0;
  bool has_diverged_ = false;
  std::chrono::steady_clock::time_point next_report_ =
      std::chrono::steady_clock::now() + kReportInterval;
};

}  // namespace
}  // namespace siluet::network

siluet_training siluet_default_training() {
  siluet_training options{};
  options.max_epochs = 64;
  options.batch_size = 256;
  options.rate = 0.002;
  options.is_annealed = true;
  options.input_scaling = 20;
  options.averaging = 0.1;
  options.patience = 16;
  return options;
}

siluet_status siluet_network_train(const siluet_network* network, siluet_table table,
                                   const siluet_training* training, siluet_progress* best) {
  using namespace siluet;
  return StatusOf([&] {
    const network::Layout layout(network);
    const siluet_progress kept =
        network::Trainer(layout, table, *NotNull("training", training)).Run();
    if (best != nullptr) *best = kept;
  });
}

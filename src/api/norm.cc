// Normalization's entry points. Each checks all that it will use before it writes anything.

#include <algorithm>
#include <cmath>
#include <memory>

#include "api/dispatch.h"
#include "runtime/checks.h"
#include "siluet/fused.h"

namespace siluet {
namespace {

NormOperands OperandsOf(const siluet_norm* norm) { return {*NotNull("norm", norm)}; }

NormOperands OperandsOf(const siluet_joined_norm* joined) {
  NotNull("joined", joined);
  return {joined->norm,
          joined->rms,
          {joined->join, joined->other, joined->sum, joined->grad_sum, joined->grad_other}};
}

void CheckJoin(const NormOperands& norm) {
  const JoinOperands& join = norm.join;
  if (join.kind > SILUET_NORM_THEN_GATE) {
    Refuse("unknown join number ", static_cast<unsigned>(join.kind));
  }
  if (!norm.IsLayer() && (norm.rms || join.kind == SILUET_ADD_THEN_NORM || join.IsGated())) {
    Refuse(norm.rms ? "RMSNorm" : "this join", " needs one group with a spatial size of 1, but",
           " groups is ", norm.groups, " and spatial is ", norm.spatial);
  }
  // An input that would be ignored is most likely a mistake.
  if (join.kind == SILUET_NO_JOIN && join.other != nullptr) Refuse("other is given, but no join");
  if (join.kind != SILUET_ADD_THEN_NORM && join.grad_sum != nullptr) {
    Refuse("grad_sum is given, but this join has no sum");
  }
}

class NormCall {
 public:
  // Takes a siluet_norm or a siluet_joined_norm.
  NormCall(const auto* norm, const Executor* executor) : NormCall(OperandsOf(norm), executor) {}

  size_t WorkspaceSize() const { return count_ > 0 ? backend_.NormWorkspace(norm_) : 0; }

  void Forward(const void* x, void* out) {
    const Array input = Data("x", x);
    const Array other = Other();
    const Array output = CheckedOutput("out", out, {input, other});
    const Array sum = HasSum() ? CheckedOutput("sum", norm_.join.sum, {input, other}) : Absent();
    sum.CheckApart({output});
    CheckStatisticsAsOutputs({input, other, output, sum});
    if (norm_.IsBatch()) CheckRunning(per_channel_, {input, other, output});
    if (!norm_.IsLayer()) ProvideWorkspace();  // a row's sums never leave the threads that take it
    if (count_ == 0) return ZeroStatistics();
    if (!norm_.IsBatch()) return backend_.GroupForward(norm_, x, out, executor_);
    backend_.BatchForward(norm_, x, out, executor_);
    if (norm_.running_mean != nullptr) backend_.UpdateRunning(norm_, per_channel_, executor_);
  }

  void Backward(GradientInputs inputs, void* grad_x, ParameterGradients gradients) {
    const Array x = Data("x", inputs.x);
    const Array grad = Data("grad", inputs.grad);
    const Array second =
        HasSum() ? Array::Optional("grad_sum", norm_.join.grad_sum, count_, size_) : Other();
    const Array output = CheckedOutput("grad_x", grad_x, {x, grad, second});
    const Array grad_other = CheckedGradOther(x, grad);
    grad_other.CheckApart({output});
    CheckAsOutputs(gradients, {grad, x, second, output, grad_other, Mean(), Variance()});
    ProvideWorkspace();
    if (count_ == 0) return Zero(gradients);
    if (!norm_.IsBatch())
      return backend_.GroupBackward(norm_, inputs, grad_x, gradients, executor_);
    backend_.BatchBackward(norm_, inputs, gradients, grad_x, executor_);
  }

  NormCall& RequireBatch() {
    if (!norm_.IsBatch()) Refuse("this step is BatchNorm's alone, but groups is ", norm_.groups);
    return *this;
  }

  void Statistics(const void* x) {
    CheckStatisticsAsOutputs({Data("x", x)});
    ProvideWorkspace();
    if (count_ == 0) return ZeroStatistics();
    backend_.BatchStatistics(norm_, x, executor_);
  }

  void UpdateRunning(size_t count) const {
    CheckRunning(count, {});
    if (count == 0 || norm_.channels == 0 || norm_.running_mean == nullptr) return;
    backend_.UpdateRunning(norm_, count, executor_);
  }

  void Apply(const void* x, void* out) const {
    CheckedOutput("out", out, {Data("x", x), Other()});
    if (count_ > 0) backend_.BatchApply(norm_, x, out, executor_);
  }

  void SumGradients(GradientInputs inputs, ParameterGradients gradients) {
    const Array grad = Data("grad", inputs.grad);
    const Array x = Data("x", inputs.x);
    CheckAsOutputs(gradients, {grad, x, Other(), CheckedGradOther(x, grad)});
    ProvideWorkspace();
    if (count_ == 0) return Zero(gradients);
    backend_.BatchParameterGradients(norm_, inputs, gradients, executor_);
  }

  void InputGradient(GradientInputs inputs, ParameterGradients sums, size_t count,
                     void* grad_x) const {
    const Array output =
        CheckedOutput("grad_x", grad_x, {Data("x", inputs.x), Data("grad", inputs.grad)});
    if (count > 0) {
      output.CheckApart({Channels("grad_weight", sums.weight), Channels("grad_bias", sums.bias)});
    }
    if (count_ > 0) backend_.BatchInputGradient(norm_, inputs, sums, count, grad_x, executor_);
  }

  // The kernel passes through the normalization's scale, and the bias through all of it.
  void Fold(size_t fan_in, void* kernel, void* bias) const {
    NormOperands for_bias = norm_;
    for_bias.activation = SILUET_IDENTITY;
    for_bias.batch = for_bias.spatial = 1;
    for_bias.channels_last = false;
    NormOperands for_kernel = for_bias;
    for_kernel.spatial = fan_in;
    for_kernel.bias = for_kernel.mean = nullptr;
    for_bias.dtype = norm_.dtype == SILUET_FLOAT64 ? SILUET_FLOAT64 : SILUET_FLOAT32;

    const NormCall on_bias(for_bias, executor_);
    const NormCall on_kernel(for_kernel, executor_);
    const Array shift = on_bias.CheckedOutput("the convolution's bias", bias, {});
    on_kernel.Data("kernel", kernel).CheckApart({shift, Mean(), Variance(), Bias()});
    on_kernel.Apply(kernel, kernel);
    on_bias.Apply(bias, bias);
  }

 private:
  using Arrays = std::initializer_list<Array>;

  NormCall(const NormOperands& norm, const Executor* executor)
      : norm_(norm),
        executor_(executor),
        size_(CheckedElementSize(norm_.dtype)),
        parameter_size_(std::max(size_, sizeof(float))),
        count_(CheckedCount({norm_.batch, norm_.channels, norm_.spatial})),
        per_channel_(CheckedCount({norm_.batch, norm_.spatial})),
        backend_(BackendFor(executor, norm_.dtype)) {
    CheckActivation(norm_.activation, norm_.parameter);
    CheckEps(norm_.eps);
    if (!norm_.IsBatch() && norm_.channels % norm_.groups != 0) {
      Refuse(norm_.channels, " channels do not divide into ", norm_.groups, " groups");
    }
    CheckJoin(norm_);
    if (norm_.spatial == 1) norm_.channels_last = true;  // the same order, in longer runs
  }

  bool HasJoin() const { return norm_.join.kind != SILUET_NO_JOIN; }
  bool HasSum() const { return norm_.join.kind == SILUET_ADD_THEN_NORM; }
  size_t StatisticCount() const {
    return norm_.IsBatch() ? norm_.channels : CheckedCount({norm_.batch, norm_.groups});
  }

  Array Data(const char* name, const void* data) const { return {name, data, count_, size_}; }
  Array Absent() const { return {"", nullptr, 0, size_}; }
  Array Other() const { return HasJoin() ? Data("other", norm_.join.other) : Absent(); }
  Array Channels(const char* name, const void* data) const {
    return {name, data, norm_.channels, parameter_size_};
  }
  Array Optional(const char* name, const void* data, size_t count) const {
    return Array::Optional(name, data, count, parameter_size_);
  }
  Array Weight() const { return Optional("weight", norm_.weight, norm_.channels); }
  Array Bias() const { return Optional("bias", norm_.bias, norm_.channels); }
  Array Mean() const {
    if (norm_.rms) return Optional("mean", norm_.mean, StatisticCount());
    return {"mean", norm_.mean, StatisticCount(), parameter_size_};
  }
  Array Variance() const { return {"variance", norm_.variance, StatisticCount(), parameter_size_}; }

  Array CheckedOutput(const char* name, const void* data, Arrays inputs) const {
    const Array output = Data(name, data);
    output.CheckSameOrApart(inputs);
    output.CheckApart({Weight(), Bias(), Optional("mean", norm_.mean, StatisticCount()),
                       Optional("variance", norm_.variance, StatisticCount())});
    return output;
  }

  // It may not be x, which a second pass reads after the first has written grad_other.
  Array CheckedGradOther(const Array& x, const Array& grad) const {
    if (!HasJoin() || HasSum()) return Absent();
    const Array output = CheckedOutput("grad_other", norm_.join.grad_other, {grad, Other()});
    output.CheckApart({x});
    return output;
  }

  void CheckPairAsOutputs(const Array& first, const Array& second, Arrays others) const {
    first.CheckApart({second, Weight(), Bias()});
    second.CheckApart({Weight(), Bias()});
    first.CheckApart(others);
    second.CheckApart(others);
  }

  void CheckStatisticsAsOutputs(Arrays others) const {
    CheckPairAsOutputs(Mean(), Variance(), others);
  }

  void CheckAsOutputs(ParameterGradients gradients, Arrays others) const {
    CheckPairAsOutputs(Channels("grad_weight", gradients.weight),
                       Channels("grad_bias", gradients.bias), others);
  }

  void CheckRunning(size_t count, Arrays others) const {
    if (count == 1) Refuse("training needs more than one value a channel");
    if (norm_.running_mean == nullptr && norm_.running_variance == nullptr) return;
    if (std::isnan(norm_.momentum) || norm_.momentum < 0 || norm_.momentum > 1) {
      Refuse("momentum is ", norm_.momentum, ", but must be from 0 to 1");
    }
    const Array mean = Channels("running_mean", norm_.running_mean);
    const Array variance = Channels("running_variance", norm_.running_variance);
    CheckPairAsOutputs(mean, variance, others);
    CheckPairAsOutputs(mean, variance, {Mean(), Variance()});
  }

  void ProvideWorkspace() {
    if (reinterpret_cast<uintptr_t>(norm_.workspace) % 16 != 0)
      Refuse("workspace is not aligned to 16 bytes");
    if (norm_.workspace != nullptr || count_ == 0) return;
    CpuBackendFor(executor_, "a norm without a workspace");
    constexpr size_t kCacheLine = 64;
    workspace_ = std::make_unique_for_overwrite<char[]>(WorkspaceSize() + kCacheLine);
    norm_.workspace = workspace_.get() + (0 - Address(workspace_.get(), 0)) % kCacheLine;
  }

  void ZeroStatistics() const {
    if (norm_.mean != nullptr)
      backend_.Zero(norm_.mean, StatisticCount() * parameter_size_, executor_);
    backend_.Zero(norm_.variance, StatisticCount() * parameter_size_, executor_);
  }

  void Zero(ParameterGradients gradients) const {
    backend_.Zero(gradients.weight, norm_.channels * parameter_size_, executor_);
    backend_.Zero(gradients.bias, norm_.channels * parameter_size_, executor_);
  }

  NormOperands norm_;
  const Executor* executor_;
  size_t size_;
  size_t parameter_size_;
  size_t count_;
  size_t per_channel_;
  const Backend& backend_;
  std::unique_ptr<char[]> workspace_;
};

}  // namespace
}  // namespace siluet

using siluet::NormCall;
using siluet::StatusOf;

siluet_status siluet_norm_workspace_size(const siluet_norm* norm, const siluet_executor* executor,
                                         size_t* bytes) {
  return StatusOf(
      [&] { *siluet::NotNull("bytes", bytes) = NormCall(norm, executor).WorkspaceSize(); });
}

siluet_status siluet_norm_forward(const siluet_norm* norm, const void* x, void* out,
                                  const siluet_executor* executor) {
  return StatusOf([&] { NormCall(norm, executor).Forward(x, out); });
}

siluet_status siluet_norm_backward(const siluet_norm* norm, const void* grad, const void* x,
                                   void* grad_x, void* grad_weight, void* grad_bias,
                                   const siluet_executor* executor) {
  return StatusOf(
      [&] { NormCall(norm, executor).Backward({grad, x}, grad_x, {grad_weight, grad_bias}); });
}

siluet_status siluet_batch_norm_statistics(const siluet_norm* norm, const void* x,
                                           const siluet_executor* executor) {
  return StatusOf([&] { NormCall(norm, executor).RequireBatch().Statistics(x); });
}

siluet_status siluet_batch_norm_update_running(const siluet_norm* norm, size_t count,
                                               const siluet_executor* executor) {
  return StatusOf([&] { NormCall(norm, executor).RequireBatch().UpdateRunning(count); });
}

siluet_status siluet_batch_norm_apply(const siluet_norm* norm, const void* x, void* out,
                                      const siluet_executor* executor) {
  return StatusOf([&] { NormCall(norm, executor).RequireBatch().Apply(x, out); });
}

siluet_status siluet_batch_norm_parameter_gradients(const siluet_norm* norm, const void* grad,
                                                    const void* x, void* grad_weight,
                                                    void* grad_bias,
                                                    const siluet_executor* executor) {
  return StatusOf([&] {
    NormCall(norm, executor).RequireBatch().SumGradients({grad, x}, {grad_weight, grad_bias});
  });
}

siluet_status siluet_batch_norm_input_gradient(const siluet_norm* norm, const void* grad,
                                               const void* x, const void* grad_weight,
                                               const void* grad_bias, size_t count, void* grad_x,
                                               const siluet_executor* executor) {
  const siluet::ParameterGradients only_read{const_cast<void*>(grad_weight),
                                             const_cast<void*>(grad_bias)};
  return StatusOf([&] {
    NormCall(norm, executor).RequireBatch().InputGradient({grad, x}, only_read, count, grad_x);
  });
}

siluet_status siluet_batch_norm_fold(const siluet_norm* norm, size_t fan_in, void* kernel,
                                     void* bias, const siluet_executor* executor) {
  return StatusOf([&] { NormCall(norm, executor).RequireBatch().Fold(fan_in, kernel, bias); });
}

siluet_status siluet_joined_norm_workspace_size(const siluet_joined_norm* joined,
                                                const siluet_executor* executor, size_t* bytes) {
  return StatusOf(
      [&] { *siluet::NotNull("bytes", bytes) = NormCall(joined, executor).WorkspaceSize(); });
}

siluet_status siluet_joined_norm_forward(const siluet_joined_norm* joined, const void* x, void* out,
                                         const siluet_executor* executor) {
  return StatusOf([&] { NormCall(joined, executor).Forward(x, out); });
}

siluet_status siluet_joined_norm_backward(const siluet_joined_norm* joined, const void* grad,
                                          const void* x, void* grad_x, void* grad_weight,
                                          void* grad_bias, const siluet_executor* executor) {
  return StatusOf(
      [&] { NormCall(joined, executor).Backward({grad, x}, grad_x, {grad_weight, grad_bias}); });
}

siluet_status siluet_joined_batch_norm_apply(const siluet_joined_norm* joined, const void* x,
                                             void* out, const siluet_executor* executor) {
  return StatusOf([&] { NormCall(joined, executor).RequireBatch().Apply(x, out); });
}

siluet_status siluet_joined_batch_norm_parameter_gradients(const siluet_joined_norm* joined,
                                                           const void* grad, const void* x,
                                                           void* grad_weight, void* grad_bias,
                                                           const siluet_executor* executor) {
  return StatusOf([&] {
    NormCall(joined, executor).RequireBatch().SumGradients({grad, x}, {grad_weight, grad_bias});
  });
}

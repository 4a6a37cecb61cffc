// The convolution block's entry points. Each checks all that it will use before it writes anything.

#include "siluet/conv.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "api/dispatch.h"
#include "runtime/checks.h"
#include "runtime/conv_operands.h"

namespace siluet {
namespace {

size_t OutputLength(size_t input, size_t before, size_t after, const siluet_conv& conv) {
  const size_t padded = CheckedCount({input}) + CheckedCount({before}) + CheckedCount({after});
  if (padded < conv.size) {
    Refuse("the image is ", padded, " pixels across with its padding, but the kernel is ",
           conv.size);
  }
  return (padded - conv.size) / conv.stride + 1;
}

void CheckWindow(const siluet_conv& conv) {
  if (conv.size < 2 || conv.size > SILUET_CONV_MAX_SIZE) {
    Refuse("size is ", conv.size, ", but must be from 2 to ", SILUET_CONV_MAX_SIZE);
  }
  if (conv.stride != 1 && conv.stride != 2)
    Refuse("stride is ", conv.stride, ", but must be 1 or 2");
}

ConvOperands CheckedShapes(const siluet_conv* given, const siluet_conv_part* x, size_t parts) {
  if (parts == 0 || parts > SILUET_CONV_MAX_PARTS) {
    Refuse("x has ", parts, " parts, but must have from 1 to ", SILUET_CONV_MAX_PARTS);
  }
  ConvOperands conv{*NotNull("conv", given), {NotNull("x", x), parts}};
  if (conv.kind > SILUET_CONV_POINTWISE) {
    Refuse("unknown convolution kind number ", static_cast<unsigned>(conv.kind));
  }
  if (CheckedElementSize(conv.dtype) > sizeof(float)) Refuse("there is no convolution in float64");
  for (const siluet_conv_part& part : conv.x) conv.channels += CheckedCount({part.channels});
  if (conv.kind != SILUET_CONV_POINTWISE) conv.out_channels = conv.channels;
  if (conv.channels == 0 || conv.out_channels == 0 || conv.height == 0 || conv.width == 0) {
    Refuse("an image needs at least one pixel and one channel, before and after a convolution");
  }
  if (conv.kind == SILUET_CONV_DEPTHWISE) {
    CheckWindow(conv);
  } else {
    conv.size = conv.stride = 1;
    conv.pad_top = conv.pad_bottom = conv.pad_left = conv.pad_right = 0;
  }
  conv.out_height = OutputLength(conv.height, conv.pad_top, conv.pad_bottom, conv);
  conv.out_width = OutputLength(conv.width, conv.pad_left, conv.pad_right, conv);
  CheckedCount({conv.batch, conv.height, conv.width, conv.channels});
  CheckedCount({conv.batch, conv.out_height, conv.out_width, conv.out_channels});
  CheckedCount({conv.channels, conv.out_channels});
  return conv;
}

class ConvCall {
 public:
  ConvCall(const siluet_conv* conv, const siluet_conv_part* x, size_t parts,
           const Executor* executor)
      : conv_(CheckedShapes(conv, x, parts)),
        executor_(executor),
        backend_(BackendFor(executor, conv_.dtype)),
        kernels_(backend_.Conv()) {}

  size_t WorkspaceSize() {
    conv_.workspace = nullptr;
    if (conv_.batch == 0) return 0;
    return std::max(kernels_.Forward(conv_, nullptr), kernels_.Backward(conv_, nullptr));
  }

  void Forward(const siluet_conv_results* results) {
    conv_.results = *NotNull("results", results);
    AddInputs();
    if ((results->mean == nullptr) != (results->variance == nullptr)) {
      Refuse("mean and variance must be given together");
    }
    AddOutput(OutImages("out", results->out));
    AddOutput(Floats("mean", results->mean, conv_.out_channels));
    AddOutput(Floats("variance", results->variance, conv_.out_channels));
    AddOutput(Floats("pooled", results->pooled, conv_.batch * conv_.out_channels));
    Run(&ConvKernels::Forward);
  }

  void Backward(const siluet_conv_results* results, const siluet_conv_result_gradients* given,
                const siluet_conv_gradients* wanted) {
    conv_.given = *NotNull("given", given);
    conv_.wanted = *NotNull("wanted", wanted);
    if (conv_.after != nullptr) Refuse("a stage after the convolution has no backward pass");
    AddInputs();
    if (given->variance != nullptr) {
      conv_.results = *NotNull("results", results);
      if (conv_.batch > 0) arrays_.push_back(OutImages("out", NotNull("out", results->out)));
      arrays_.push_back(Floats("mean", NotNull("mean", results->mean), conv_.out_channels));
    }
    AddGivenGradients();
    AddWantedGradients();
    Run(&ConvKernels::Backward);
  }

 private:
  Array Images(const char* name, const void* data, size_t pixels, size_t channels,
               size_t stride) const {
    if (stride > 0 && stride < channels) {
      Refuse("the stride of ", name, " is ", stride, ", but it has ", channels, " channels");
    }
    return {name,
            data,
            {pixels, channels, stride > 0 ? stride : channels, 1},
            ElementSize(conv_.dtype)};
  }

  Array InImages(const char* name, const void* data, size_t channels, size_t stride = 0) const {
    return Images(name, data, conv_.batch * conv_.InPixels(), channels, stride);
  }

  // Empty if the pointer is null.
  Array OutImages(const char* name, const void* data, size_t stride = 0) const {
    const size_t pixels = data != nullptr ? conv_.batch * conv_.OutPixels() : 0;
    return Images(name, data, pixels, conv_.out_channels, stride);
  }

  static Array Floats(const char* name, const float* data, size_t count) {
    return Array::Optional(name, data, count, sizeof(float));
  }

  void AddOutput(const Array& output) {
    for (const Array& other : arrays_) output.CheckApart({other});
    arrays_.push_back(output);
  }

  void AddInputs() {
    arrays_.reserve(32);
    for (const auto& part : conv_.x)
      arrays_.push_back(InImages("x", part.data, part.channels, part.stride));
    arrays_.emplace_back("kernel", conv_.kernel, conv_.KernelSize(), sizeof(float));
    if (conv_.kind == SILUET_CONV_NONE && (conv_.kernel != nullptr || conv_.bias != nullptr)) {
      Refuse("a kernel or a bias is given, but no kind of convolution");
    }
    arrays_.push_back(Floats("bias", conv_.bias, conv_.out_channels));
    if (conv_.before != nullptr) AddStage(*conv_.before, conv_.InPixels(), conv_.channels);
    if (conv_.after != nullptr) AddStage(*conv_.after, conv_.OutPixels(), conv_.out_channels);
  }

  void AddStage(const siluet_conv_stage& stage, size_t image_pixels, size_t channels) {
    CheckActivation(stage.activation, stage.parameter);
    CheckEps(stage.eps);
    arrays_.push_back(Floats("a stage's mean", stage.mean, channels));
    arrays_.push_back(Floats("a stage's variance", stage.variance, channels));
    arrays_.push_back(Floats("a stage's weight", stage.weight, channels));
    arrays_.push_back(Floats("a stage's bias", stage.bias, channels));
    arrays_.push_back(Floats("a stage's gate", stage.gate, conv_.batch * channels));
    if (stage.residual == nullptr) return;
    arrays_.push_back(Images("a stage's residual", stage.residual, conv_.batch * image_pixels,
                             channels, stage.residual_stride));
  }

  // Each element of x's gradient is then written after the same element of out's is read.
  bool IsInPlace() const {
    const size_t stride = conv_.given.out_stride;
    return conv_.kind == SILUET_CONV_NONE && conv_.x.size() == 1 && conv_.wanted.x != nullptr &&
           conv_.wanted.x[0] == conv_.given.out && (stride == 0 || stride == conv_.channels);
  }

  void AddGivenGradients() {
    const siluet_conv_result_gradients& given = conv_.given;
    if (!IsInPlace()) arrays_.push_back(OutImages("out's gradient", given.out, given.out_stride));
    arrays_.push_back(Floats("mean's gradient", given.mean, conv_.out_channels));
    arrays_.push_back(Floats("variance's gradient", given.variance, conv_.out_channels));
    arrays_.push_back(Floats("pooled's gradient", given.pooled, conv_.batch * conv_.out_channels));
  }

  void AddWantedGradients() {
    const siluet_conv_gradients& wanted = conv_.wanted;
    const siluet_conv_stage before = StageOrNone(conv_.before);
    const auto add = [&](const char* name, const void* of, float* gradient, size_t count) {
      if (gradient != nullptr && of == nullptr && count > 0)
        Refuse(name, " is wanted, but there is no such array");
      AddOutput(Floats(name, gradient, count));
    };
    if (wanted.add_to_x) NotNull("x's gradient", wanted.x);
    for (size_t i = 0; wanted.x != nullptr && i < conv_.x.size(); ++i) {
      AddOutput(InImages("x's gradient", wanted.x[i], conv_.x[i].channels));
    }
    add("the kernel's gradient", conv_.kernel, wanted.kernel,
        std::max<size_t>(conv_.KernelSize(), 1));
    add("the bias's gradient", conv_.bias, wanted.bias, conv_.out_channels);
    add("the gradient of the stage's mean", before.mean, wanted.before_mean, conv_.channels);
    add("the gradient of the stage's variance", before.variance, wanted.before_variance,
        conv_.channels);
    add("the gradient of the stage's weight", before.weight, wanted.before_weight, conv_.channels);
    add("the gradient of the stage's bias", before.bias, wanted.before_bias, conv_.channels);
    add("the gate's gradient", before.gate, wanted.before_gate, conv_.batch * conv_.channels);
    if (wanted.before_residual == nullptr) return;
    if (conv_.batch > 0) NotNull("the residual", before.residual);
    AddOutput(InImages("the residual's gradient", wanted.before_residual, conv_.channels));
  }

  void Run(size_t (ConvKernels::*pass)(const ConvOperands&, const Executor*) const) {
    if (conv_.batch == 0) return ZeroSums();
    if (IsCuda(executor_)) NotNull("the workspace, which CUDA needs,", conv_.workspace);
    std::unique_ptr<char[]> workspace;
    if (conv_.workspace == nullptr) {
      workspace = std::make_unique_for_overwrite<char[]>((kernels_.*pass)(conv_, executor_));
      conv_.workspace = workspace.get();
    }
    (kernels_.*pass)(conv_, executor_);
  }

  // The sums over an empty batch.
  void ZeroSums() const {
    const auto zero = [&](std::initializer_list<float*> arrays, size_t count) {
      for (float* array : arrays) {
        if (array != nullptr) backend_.Zero(array, count * sizeof(float), executor_);
      }
    };
    const siluet_conv_gradients& wanted = conv_.wanted;
    if (conv_.given.variance == nullptr)
      zero({conv_.results.mean, conv_.results.variance}, conv_.out_channels);
    zero({wanted.kernel}, conv_.KernelSize());
    zero({wanted.bias}, conv_.out_channels);
    zero({wanted.before_mean, wanted.before_variance, wanted.before_weight, wanted.before_bias},
         conv_.channels);
  }

  ConvOperands conv_;
  const Executor* executor_;
  const Backend& backend_;
  const ConvKernels& kernels_;
  std::vector<Array> arrays_;  // all that the call reads or writes
};

}  // namespace
}  // namespace siluet

siluet_status siluet_conv_workspace_size(const siluet_conv* conv, const siluet_conv_part* x,
                                         size_t parts, const siluet_executor* executor,
                                         size_t* bytes) {
  return siluet::StatusOf([&] {
    *siluet::NotNull("bytes", bytes) = siluet::ConvCall(conv, x, parts, executor).WorkspaceSize();
  });
}

siluet_status siluet_conv_forward(const siluet_conv* conv, const siluet_conv_part* x, size_t parts,
                                  const siluet_conv_results* results,
                                  const siluet_executor* executor) {
  return siluet::StatusOf([&] { siluet::ConvCall(conv, x, parts, executor).Forward(results); });
}

siluet_status siluet_conv_backward(const siluet_conv* conv, const siluet_conv_part* x, size_t parts,
                                   const siluet_conv_results* results,
                                   const siluet_conv_result_gradients* given,
                                   const siluet_conv_gradients* wanted,
                                   const siluet_executor* executor) {
  return siluet::StatusOf(
      [&] { siluet::ConvCall(conv, x, parts, executor).Backward(results, given, wanted); });
}

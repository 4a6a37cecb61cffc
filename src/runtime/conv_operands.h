// The checked arguments of the convolution block, and its kernels' interface.
#pragma once

#include <cstddef>
#include <span>

#include "siluet/conv.h"

namespace siluet {

// The stage, or one that does nothing if it is null.
inline siluet_conv_stage StageOrNone(const siluet_conv_stage* stage) {
  siluet_conv_stage none{};
  none.activation = SILUET_IDENTITY;
  return stage != nullptr ? *stage : none;
}

// A kind that has no use for out_channels, size, stride or padding has neutral values there.
struct ConvOperands : siluet_conv {
  std::span<const siluet_conv_part> x;
  size_t channels = 0;
  size_t out_height = 0;
  size_t out_width = 0;
  siluet_conv_results results{};
  siluet_conv_result_gradients given{};
  siluet_conv_gradients wanted{};

  size_t InPixels() const { return height * width; }  // of one image
  size_t OutPixels() const { return out_height * out_width; }
  bool WantsNormGradients() const {
    return wanted.before_mean != nullptr || wanted.before_variance != nullptr ||
           wanted.before_weight != nullptr || wanted.before_bias != nullptr;
  }
  size_t KernelSize() const {
    if (kind == SILUET_CONV_NONE) return 0;
    return channels * (kind == SILUET_CONV_DEPTHWISE ? size * size : out_channels);
  }
};

// Each returns the bytes of workspace that it needs, and does nothing more if it is given none. No
// call is empty.
class ConvKernels {
 public:
  virtual size_t Forward(const ConvOperands&, const siluet_executor*) const = 0;
  virtual size_t Backward(const ConvOperands&, const siluet_executor*) const = 0;

 protected:
  ~ConvKernels() = default;
};

}  // namespace siluet

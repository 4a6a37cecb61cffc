#include "cuda/backend.h"

const siluet::Backend* siluet::CudaBackend() {
  static constexpr cuda::DeviceBackend kBackend;
  return &kBackend;
}

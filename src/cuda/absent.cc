// Takes the CUDA back end's place in a build without it.

#include "runtime/backend.h"

const siluet::Backend* siluet::CudaBackend() { return nullptr; }

#include "api/dispatch.h"

#include <cstdlib>

#include "api/target.h"
#include "runtime/checks.h"
#include "runtime/pool.h"

namespace siluet {
namespace {

// Only its address is used.
[[noreturn]] void MarkOfCuda(void*, int64_t, siluet_tasks, void*) { std::abort(); }

}  // namespace

bool IsCuda(const Executor* executor) { return executor != nullptr && executor->run == MarkOfCuda; }

const Backend& BackendFor(const Executor* executor, siluet_dtype dtype) {
  if (!IsCuda(executor) || dtype == SILUET_FLOAT64) return CpuBackendFor(executor, "float64");
  return *CudaBackend();
}

const CpuBackend& CpuBackendFor(const Executor* executor, const char* job) {
  if (IsCuda(executor)) Refuse("there is no CUDA kernel for ", job);
  if (executor != nullptr) {
    NotNull("the executor's run", executor->run);
  } else {
    DefaultThreadCount();  // may refuse the environment's setting
  }
  return ActiveTarget().backend();
}

}  // namespace siluet

siluet_status siluet_cuda_executor(void* stream, siluet_executor* executor) {
  return siluet::StatusOf([&] {
    if (siluet::CudaBackend() == nullptr) siluet::Refuse("siluet was built without SILUET_CUDA");
    *siluet::NotNull("executor", executor) = {.run = siluet::MarkOfCuda, .context = stream};
  });
}

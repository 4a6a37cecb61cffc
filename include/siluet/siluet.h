// siluet's C API. Every function is safe to call from several threads at once.
#ifndef SILUET_SILUET_H_
#define SILUET_SILUET_H_

#include <stddef.h>
#include <stdint.h>

#include "siluet/activations.h"

#ifdef __GNUC__
#define SILUET_API __attribute__((visibility("default")))
#else
#define SILUET_API
#endif

#ifdef __cplusplus
// In C++ too, any integer may then be passed, and refused.
#define SILUET_ENUM(name) enum name : unsigned
extern "C" {
#else
#define SILUET_ENUM(name) enum name
#endif

// A call that fails has written nothing, and siluet_last_error() names the cause.
typedef SILUET_ENUM(siluet_status){
    SILUET_OK,
    SILUET_INVALID_ARGUMENT,
    SILUET_SYSTEM_ERROR,  // no memory, or a failure of the GPU's runtime
} siluet_status;

typedef SILUET_ENUM(siluet_dtype){SILUET_FLOAT32, SILUET_FLOAT64, SILUET_FLOAT16, SILUET_BFLOAT16,
                                  SILUET_DTYPE_COUNT} siluet_dtype;

// SILUET_SILU, SILUET_GELU_TANH and so on.
#define SILUET_ENUMERATOR(NAME, ...) SILUET_##NAME,
typedef SILUET_ENUM(siluet_activation) {
  SILUET_ACTIVATIONS(SILUET_ENUMERATOR, SILUET_ENUMERATOR)
  SILUET_ACTIVATION_COUNT
}
siluet_activation;
#undef SILUET_ENUMERATOR

typedef struct siluet_activation_info {
  const char* name;
  const char* definition;
  const char* parameter;  // its name; NULL if the activation has none
  double default_parameter;
} siluet_activation_info;

// Runs tasks [begin, end) of a job.
typedef void (*siluet_tasks)(int64_t begin, int64_t end, void* job);

// The caller's threads. `run` must call `tasks` on ranges that cover [0, count) exactly once, on
// any threads, and return when all have finished. A task takes a few microseconds.
typedef struct siluet_executor {
  void (*run)(void* context, int64_t count, siluet_tasks tasks, void* job);
  void* context;
} siluet_executor;

// An executor that queues kernels on a cudaStream_t of the current device. With it, every array is
// in that device's memory, and no call allocates or synchronizes. Fails in a build without CUDA.
SILUET_API siluet_status siluet_cuda_executor(void* stream, siluet_executor* executor);

// out[i] = f(x[i]). `out` may be `x`, but must not overlap it otherwise. `parameter` is ignored by
// an activation that has none. A NULL executor means siluet's own threads.
SILUET_API siluet_status siluet_forward(siluet_activation activation, double parameter,
                                        siluet_dtype dtype, const void* x, void* out, size_t count,
                                        const siluet_executor* executor);

// out[i] = grad[i] * f'(x[i]). `out` may be `grad` or `x`.
SILUET_API siluet_status siluet_backward(siluet_activation activation, double parameter,
                                         siluet_dtype dtype, const void* grad, const void* x,
                                         void* out, size_t count, const siluet_executor* executor);

SILUET_API siluet_status siluet_find_activation(const char* name, siluet_activation* activation);

// NULL if there is no such activation.
SILUET_API const siluet_activation_info* siluet_describe(siluet_activation activation);

// The size of siluet's own pool, the caller included. It starts as SILUET_NUM_THREADS or, without
// that, as the number of CPUs that affinity, the cgroup's quota and OMP_NUM_THREADS allow.
SILUET_API siluet_status siluet_set_num_threads(int count);
SILUET_API siluet_status siluet_get_num_threads(int* count);

// The instruction set in use: "avx512", "avx2", "neon" or "portable". SILUET_TARGET caps it.
SILUET_API siluet_status siluet_get_target(const char** name);

SILUET_API const char* siluet_version(void);

// The cause of this thread's latest failure, valid until its next one.
SILUET_API const char* siluet_last_error(void);

#ifdef __cplusplus
}
#endif

#endif  // SILUET_SILUET_H_

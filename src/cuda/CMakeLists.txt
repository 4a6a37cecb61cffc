# siluet_cuda: the CUDA back end, or what stands in for it.
if(NOT SILUET_CUDA)
  add_library(siluet_cuda OBJECT absent.cc)
  target_link_libraries(siluet_cuda PRIVATE siluet_objects)
  return()
endif()

add_library(siluet_cuda OBJECT
  backend.cc channel_norm_backward.cu channel_norm_forward.cu conv_stage.cu elementwise.cu
  gated.cu layer_norm_backward.cu layer_norm_forward.cu)
target_link_libraries(siluet_cuda PRIVATE siluet_objects PUBLIC CUDA::cudart_static)
# As on the CPU, the compiler may not fuse what the formulas keep apart.
target_compile_options(siluet_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr>")

add_executable(siluet_cuda_sweep EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/tools/sweep_cuda.cu")
target_link_libraries(siluet_cuda_sweep PRIVATE siluet_objects siluet_cuda)
target_include_directories(siluet_cuda_sweep PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_compile_options(siluet_cuda_sweep PRIVATE --expt-relaxed-constexpr)

# The calls that the Python benchmarks time from C++. SILUET_BUILD is the library's build folder.
cmake_minimum_required(VERSION 4.4)
project(siluet_benchmarks LANGUAGES C CXX)

include(../cmake/Provide.cmake)
siluet_provide(dnnl
  VERSION 3.0
  CONDA "onednn=3.13=omp*" libstdcxx # it needs a newer one than many systems have
  GIT https://github.com/uxlfoundation/oneDNN.git
  TAG v3.13
  OPTIONS DNNL_BUILD_TESTS=OFF DNNL_BUILD_EXAMPLES=OFF)

find_library(siluet_library siluet REQUIRED PATHS "${SILUET_BUILD}" NO_DEFAULT_PATH)
add_library(native MODULE native.cc)
target_compile_features(native PRIVATE cxx_std_23)
target_include_directories(native PRIVATE ../include)
target_link_libraries(native PRIVATE
  "${siluet_library}" $<IF:$<TARGET_EXISTS:DNNL::dnnl>,DNNL::dnnl,dnnl>)

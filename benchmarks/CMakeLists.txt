# oneDNN as a peer, behind a few C functions that the Python benchmarks load.
cmake_minimum_required(VERSION 3.28)
project(siluet_benchmarks LANGUAGES C CXX)

include(../cmake/Provide.cmake)
siluet_provide(dnnl
  VERSION 3.0
  CONDA "onednn=3.13=omp*" libstdcxx # it needs a newer one than many systems have
  GIT https://github.com/uxlfoundation/oneDNN.git
  TAG v3.13
  OPTIONS DNNL_BUILD_TESTS=OFF DNNL_BUILD_EXAMPLES=OFF)

add_library(onednn_peer MODULE onednn_peer.cc)
target_compile_features(onednn_peer PRIVATE cxx_std_20)
target_link_libraries(onednn_peer PRIVATE $<IF:$<TARGET_EXISTS:DNNL::dnnl>,DNNL::dnnl,dnnl>)

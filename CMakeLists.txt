cmake_minimum_required(VERSION 4.4)
project(siluet VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Fast neural-network activations with a proven error bound")

option(SILUET_CUDA "Build the CUDA back end" OFF)
option(SILUET_PYTHON "Build the Python module" OFF)
option(SILUET_DEVELOPER "Build the tests, tools and examples, with warnings as errors" OFF)

# Cross compilers are packaged a release late.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16
   AND NOT CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "siluet needs GCC 16, and ${CMAKE_CXX_COMPILER} is "
                      "${CMAKE_CXX_COMPILER_VERSION}. Name a newer compiler in CXX.")
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")

if(SILUET_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Later chips compile the last one's PTX.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "CUDA architectures")
  endif()
  set(CMAKE_CUDA_STANDARD 23)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  find_package(CUDAToolkit 13.5 REQUIRED)
endif()

include(GNUInstallDirs)
include(Highway)
find_package(Threads REQUIRED)

add_library(siluet_warnings INTERFACE)
if(SILUET_DEVELOPER)
  target_compile_options(siluet_warnings INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Werror>")
endif()

# Compiled once, for the shared library, the Python module and the tests.
add_library(siluet_objects OBJECT
  src/api/catalog.cc
  src/api/conv.cc
  src/api/dispatch.cc
  src/api/elementwise.cc
  src/api/gated.cc
  src/api/norm.cc
  src/api/quantized.cc
  src/api/random.cc
  src/api/target.cc
  src/cpu/backend.cc
  src/cpu/conv_kernels.cc
  src/cpu/dense_kernels.cc
  src/cpu/drivers.cc
  src/cpu/elementwise_kernels.cc
  src/cpu/gated_kernels.cc
  src/cpu/rescheduled_kernels.cc
  src/network/dense.cc
  src/network/diagnose.cc
  src/network/layout.cc
  src/network/loss.cc
  src/network/moments.cc
  src/network/network.cc
  src/network/optimizer.cc
  src/network/pass.cc
  src/network/train.cc
  src/network/validation.cc
  src/runtime/checks.cc
  src/runtime/cpu_quota.cc
  src/runtime/errors.cc
  src/runtime/pool.cc
  src/runtime/workers.cc)
target_include_directories(siluet_objects PUBLIC include src)
target_link_libraries(siluet_objects PUBLIC siluet_highway siluet_warnings Threads::Threads)
target_compile_definitions(siluet_objects PRIVATE SILUET_VERSION="${PROJECT_VERSION}")
# The error bounds count every rounding, so the compiler may neither fuse nor reorder.
target_compile_options(siluet_objects PRIVATE
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang,AppleClang>:-fno-fast-math;-ffp-contract=off>"
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-psabi>")
# GCC interleaves the unrolled vectors, which gains up to 25% on the long polynomials. On x86 its
# model of Skylake has today's latencies, and its second pass would only undo the first.
set(scheduling -fschedule-insns -fsched-pressure)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND scheduling -mtune=skylake -fno-schedule-insns2)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(src/cpu/elementwise_kernels.cc src/cpu/gated_kernels.cc PROPERTIES
    COMPILE_OPTIONS "${scheduling}")
  set_source_files_properties(src/cpu/rescheduled_kernels.cc PROPERTIES
    COMPILE_OPTIONS "${scheduling};--param=sched-pressure-algorithm=2")
endif()

add_subdirectory(src/cuda)

if(SILUET_PYTHON)
  add_subdirectory(python/native)
endif()

if(NOT SKBUILD)
  add_library(siluet SHARED)
  add_library(siluet::siluet ALIAS siluet)
  target_link_libraries(siluet PRIVATE siluet_objects siluet_cuda)
  target_include_directories(siluet INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
    "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  target_compile_features(siluet INTERFACE cxx_std_20) # all that the public headers use
  set_target_properties(siluet PROPERTIES VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  # The pool's threads outlive a dlclose, so their code must too.
  target_link_options(siluet PRIVATE
    "$<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete,--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map>")
  include(Install)
endif()

if(SILUET_DEVELOPER)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(tools)
endif()

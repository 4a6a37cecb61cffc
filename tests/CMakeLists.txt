siluet_provide(GTest
  VERSION 1.12
  CONDA gtest
  GIT https://github.com/google/googletest.git
  TAG v1.17.0
  OPTIONS BUILD_GMOCK=OFF INSTALL_GTEST=OFF)

add_executable(siluet_tests
  cpp/accuracy_test.cc
  cpp/allocations.cc
  cpp/api_test.cc
  cpp/dense_test.cc
  cpp/environment_test.cc
  cpp/fused_test.cc
  cpp/guard_test.cc
  cpp/loop_test.cc
  cpp/network_test.cc
  cpp/threads_test.cc)
target_include_directories(siluet_tests PRIVATE .)
target_link_libraries(siluet_tests PRIVATE siluet_objects siluet_cuda GTest::gtest_main)

add_library(siluet_simulated_cuda OBJECT cuda/simulated_backend.cc)
target_include_directories(siluet_simulated_cuda PUBLIC .)
target_link_libraries(siluet_simulated_cuda PRIVATE siluet_objects)
target_compile_options(siluet_simulated_cuda PRIVATE
  -O1 -ffp-contract=off -fno-strict-aliasing -fsanitize=address,alignment -fno-sanitize-recover=all)
add_executable(siluet_cuda_tests cuda/simulation_test.cc)
target_link_libraries(siluet_cuda_tests PRIVATE siluet_objects siluet_simulated_cuda GTest::gtest_main)
target_link_options(siluet_cuda_tests PRIVATE -fsanitize=address,alignment)

include(GoogleTest)
gtest_discover_tests(siluet_cuda_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
gtest_discover_tests(siluet_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# The examples, built as a stranger would against an installed copy.
set(prefix "${CMAKE_CURRENT_BINARY_DIR}/installed")
add_test(NAME Package.Installs
  COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --prefix "${prefix}")
add_test(NAME Package.ServesCAndCpp
  COMMAND "${CMAKE_CTEST_COMMAND}"
    --build-and-test "${PROJECT_SOURCE_DIR}/examples" "${CMAKE_CURRENT_BINARY_DIR}/consumer"
    --build-generator "${CMAKE_GENERATOR}" --build-makeprogram "${CMAKE_MAKE_PROGRAM}"
    --build-options "-DCMAKE_PREFIX_PATH=${prefix}"
    --test-command "${CMAKE_CTEST_COMMAND}" --output-on-failure --no-tests=error)
set_tests_properties(Package.Installs PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(Package.ServesCAndCpp PROPERTIES FIXTURES_REQUIRED installed)

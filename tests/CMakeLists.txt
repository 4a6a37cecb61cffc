siluet_provide(GTest
  VERSION 1.18
  CONDA gtest
  GIT https://github.com/google/googletest.git
  TAG v1.18.0
  OPTIONS BUILD_GMOCK=OFF INSTALL_GTEST=OFF)

add_executable(siluet_tests
  cpp/accuracy_test.cc
  cpp/allocations.cc
  cpp/api_test.cc
  cpp/conv_test.cc
  cpp/dense_test.cc
  cpp/environment_test.cc
  cpp/fused_test.cc
  cpp/guard_test.cc
  cpp/loop_test.cc
  cpp/network_test.cc
  cpp/threads_test.cc)
target_include_directories(siluet_tests PRIVATE .)
target_link_libraries(siluet_tests PRIVATE siluet_objects siluet_cuda GTest::gtest_main)

include(GoogleTest)
gtest_discover_tests(siluet_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

# The rest bring sanitizers or builds of their own, and so suit only a plain, native build.
if(CMAKE_CROSSCOMPILING OR CMAKE_CXX_FLAGS MATCHES -fsanitize)
  return()
endif()

add_library(siluet_simulated_cuda OBJECT cuda/simulated_backend.cc)
target_include_directories(siluet_simulated_cuda PUBLIC .)
target_link_libraries(siluet_simulated_cuda PRIVATE siluet_objects)
target_compile_options(siluet_simulated_cuda PRIVATE
  -O1 -ffp-contract=off -fno-strict-aliasing -fsanitize=address,alignment -fno-sanitize-recover=all)
add_executable(siluet_cuda_tests cuda/conv_stage_test.cc cuda/norm_test.cc cuda/simulation_test.cc)
target_link_libraries(siluet_cuda_tests PRIVATE siluet_objects siluet_simulated_cuda GTest::gtest_main)
target_link_options(siluet_cuda_tests PRIVATE -fsanitize=address,alignment)
gtest_discover_tests(siluet_cuda_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# The threads under ThreadSanitizer, around kernels that are too slow to build a second time.
get_target_property(threaded_sources siluet_objects SOURCES)
list(FILTER threaded_sources INCLUDE REGEX "^src/(api|network|runtime)/")
list(TRANSFORM threaded_sources PREPEND "${PROJECT_SOURCE_DIR}/")
add_executable(siluet_race_tests cpp/allocations.cc cpp/network_test.cc cpp/threads_test.cc
  ${threaded_sources} "$<FILTER:$<TARGET_OBJECTS:siluet_objects>,INCLUDE,/src/cpu/>"
  "${PROJECT_SOURCE_DIR}/src/cuda/absent.cc")
target_include_directories(siluet_race_tests PRIVATE . ../include ../src)
target_compile_definitions(siluet_race_tests PRIVATE SILUET_VERSION="${PROJECT_VERSION}")
target_compile_options(siluet_race_tests PRIVATE -O1 -fsanitize=thread)
target_link_options(siluet_race_tests PRIVATE -fsanitize=thread)
target_link_libraries(siluet_race_tests PRIVATE siluet_highway GTest::gtest_main)
set_target_properties(siluet_race_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # lint them once
# Older sanitizers cannot cope with all of Linux's address randomization.
add_test(NAME Races COMMAND setarch --addr-no-randomize $<TARGET_FILE:siluet_race_tests>)

# The convolution block is tested through the API, and so on one instruction set at a time.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  foreach(target avx2 portable)
    add_test(NAME ConvBlock.${target} COMMAND siluet_tests --gtest_filter=*Conv*)
    set_tests_properties(ConvBlock.${target} PROPERTIES ENVIRONMENT SILUET_TARGET=${target})
  endforeach()
endif()

find_program(SILUET_QEMU qemu-x86_64)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME RunsWithOnlySse2 COMMAND "${SILUET_QEMU}" -cpu Opteron_G1
    $<TARGET_FILE:siluet_tests> --gtest_filter=Api.*:Fused.*:Dense.*:Guard*)
  add_test(NAME AvxStaysInItsTargets
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/cpp/avx_stays_in_its_targets.sh" $<TARGET_FILE:siluet>)
  set_tests_properties(RunsWithOnlySse2 PROPERTIES DISABLED "$<NOT:$<BOOL:${SILUET_QEMU}>>")
endif()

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
add_test(NAME Package.ServesPkgConfigAndExportsOnlyItsApi
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/install/pkg_config.sh" "${prefix}" "${CMAKE_INSTALL_LIBDIR}")
set_tests_properties(Package.Installs PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(Package.ServesCAndCpp Package.ServesPkgConfigAndExportsOnlyItsApi
  PROPERTIES FIXTURES_REQUIRED installed)

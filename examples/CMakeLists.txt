cmake_minimum_required(VERSION 4.4)
project(siluet_examples LANGUAGES C CXX)

set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(SILUET_SOURCE) # a checkout, to build as a subproject
  add_subdirectory("${SILUET_SOURCE}" siluet)
elseif(NOT TARGET siluet::siluet)
  find_package(siluet REQUIRED)
endif()

enable_testing()

function(add_example name source expected_output)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE siluet::siluet)
  add_test(NAME Example.${name} COMMAND ${name})
  set_tests_properties(Example.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected_output}")
endfunction()

add_example(silu_c silu.c "-1.28 -0.2785")
add_example(silu_cpp silu.cc "-1.28 -0.2785 -0.0003")
add_example(conv_block conv_block.cc "folding changes nothing")
add_example(separable separable.cc "the loss fell by more than half")
add_example(spirals spirals.cc "\n0 of 400 held-out points are wrong")

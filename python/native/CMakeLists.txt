find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

if(SILUET_DEVELOPER)
  set(keep_symbols NOSTRIP)
endif()
nanobind_add_module(_core NOMINSIZE ${keep_symbols} NB_SUPPRESS_WARNINGS
  conv.cc kernels.cc module.cc network.cc strided.cc tensors.cc ufuncs.cc)
target_link_libraries(_core PRIVATE siluet_objects siluet_cuda Python::NumPy)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION siluet)
  siluet_carry_highway(_core siluet lib)
else()
  # Development runs the package from the source tree.
  set_target_properties(_core PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/python/siluet")
endif()

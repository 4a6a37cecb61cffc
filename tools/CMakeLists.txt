add_executable(siluet_sweep sweep.cc)
target_link_libraries(siluet_sweep PRIVATE siluet_objects siluet_cuda)
target_include_directories(siluet_sweep PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_compile_options(siluet_sweep PRIVATE -fno-trapping-math) # lets selections vectorize

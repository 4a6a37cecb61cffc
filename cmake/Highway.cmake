# Provides the target siluet_highway, and siluet_carry_highway() for installing it.
include(Provide)

siluet_provide(hwy
  VERSION 1.3
  CONDA "libhwy>=1.3,<=1.4.0" # the older for aarch64
  GIT https://github.com/google/highway.git
  TAG 2607d3b5b0113992fe84d3848859eae13b3b52c1
  OPTIONS HWY_ENABLE_CONTRIB=OFF HWY_ENABLE_TESTS=OFF HWY_ENABLE_EXAMPLES=OFF HWY_ENABLE_INSTALL=OFF)

add_library(siluet_highway INTERFACE)
target_link_libraries(siluet_highway INTERFACE $<IF:$<TARGET_EXISTS:hwy::hwy>,hwy::hwy,hwy>)

# Installs Highway's shared library, if it has one, in `subfolder` beside an installed target.
function(siluet_carry_highway target destination subfolder)
  if(TARGET hwy::hwy)
    get_target_property(type hwy::hwy TYPE)
  endif()
  if(NOT type STREQUAL SHARED_LIBRARY)
    return()
  endif()
  get_target_property(location hwy::hwy LOCATION)
  file(REAL_PATH "${location}" location)
  install(FILES "${location}" DESTINATION "${destination}/${subfolder}"
          RENAME "$<TARGET_SONAME_FILE_NAME:hwy::hwy>")
  set_target_properties(${target} PROPERTIES
    INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${subfolder}")
endfunction()

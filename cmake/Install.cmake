# The CMake package and the pkg-config file.
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/siluet")
install(TARGETS siluet EXPORT siluet)
install(DIRECTORY include/siluet TYPE INCLUDE)
install(EXPORT siluet NAMESPACE siluet:: FILE siluet-config.cmake DESTINATION "${package_dir}")
write_basic_package_version_file(siluet-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/siluet-config-version.cmake" DESTINATION "${package_dir}")

file(RELATIVE_PATH lib_to_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
file(CONFIGURE OUTPUT siluet.pc @ONLY CONTENT [[
Name: siluet
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${pcfiledir}/../@lib_to_include@
Libs: -L${pcfiledir}/.. -lsiluet
]])
install(FILES "${PROJECT_BINARY_DIR}/siluet.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(hwy_FROM_CONDA) # it would vanish with the build folder
  siluet_carry_highway(siluet "${CMAKE_INSTALL_LIBDIR}" siluet)
endif()

# Builds with the cross compiler that `make emulate` installs, and runs the tests under qemu.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(cross "${CMAKE_CURRENT_LIST_DIR}/../build/cross")
set(CMAKE_C_COMPILER "${cross}/bin/aarch64-conda-linux-gnu-gcc")
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L "${cross}/aarch64-conda-linux-gnu/sysroot")

# conda-forge's libraries call a newer C++ runtime than the compiler has, and bring it along.
set(SILUET_CONDA_OPTIONS --platform linux-aarch64)
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--allow-shlib-undefined,--disable-new-dtags)

set(FETCHCONTENT_SOURCE_DIR_GTEST /usr/src/googletest CACHE PATH "From Debian's googletest")

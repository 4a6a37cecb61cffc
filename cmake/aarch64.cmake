# Builds with Debian's cross compiler, and runs the tests under qemu.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

# conda-forge's libraries call a newer C++ runtime than the compiler has, and bring it along.
set(SILUET_CONDA_OPTIONS --platform linux-aarch64)
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--allow-shlib-undefined,--disable-new-dtags)

set(FETCHCONTENT_SOURCE_DIR_GTEST /usr/src/googletest CACHE PATH "From Debian's googletest")

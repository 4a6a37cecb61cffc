#!/usr/bin/env bash
# pkg_config.sh PREFIX LIBDIR: a C and a C++ program build against an installed copy, whose library
# exports what its headers declare and nothing else.
set -euo pipefail
lib=$1/$2
examples=$(dirname "$0")/../../examples
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

read -ra flags < <(PKG_CONFIG_PATH=$lib/pkgconfig pkg-config --cflags --libs siluet)
# The headers ask less of a user's program than the library does of its compiler.
cc -std=c99 -pedantic-errors -fsyntax-only "${flags[@]}" -xc <(printf '#include <%s>\n' "$1"/include/siluet/*.h)
c++ -std=c++20 -fsyntax-only "${flags[@]}" -xc++ <(printf '#include <%s>\n' "$1"/include/siluet/*.hpp)

cc -std=c23 -pedantic-errors "$examples/silu.c" "${flags[@]}" -o "$work/c"
c++ -std=c++23 "$examples/silu.cc" "${flags[@]}" -o "$work/cpp"
for program in c cpp; do
  LD_LIBRARY_PATH=$lib "$work/$program" | grep -e "-1.28 -0.2785"
done

diff <(nm --dynamic --defined-only --format=just-symbols "$lib/libsiluet.so" | sort) \
  <(cat "$1"/include/siluet/*.h | grep -v '^#' | tr '\n' ' ' | grep -oP 'SILUET_API [^(;]*\b\Ksiluet_\w+(?=\()' | sort)

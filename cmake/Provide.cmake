# siluet_provide(<package> VERSION <oldest> CONDA <spec>... GIT <url> TAG <commit> [OPTIONS <n=v>...])
#
# Makes a package's targets available: from an installed copy; else from conda-forge, where
# micromamba or conda is on the PATH; else from source. Sets <package>_FROM_CONDA in the second case.
include(FetchContent)

function(siluet_provide package)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "VERSION;GIT;TAG" "CONDA;OPTIONS")
  set(prefix "${PROJECT_BINARY_DIR}/conda/${package}")

  find_package(${package} ${arg_VERSION} CONFIG QUIET)
  find_program(SILUET_CONDA NAMES micromamba conda)
  if(NOT CMAKE_CROSSCOMPILING)
    # Dependencies would shadow the compiler's own C++ library.
    set(SILUET_CONDA_OPTIONS --no-deps)
  endif()
  if(NOT ${package}_FOUND AND SILUET_CONDA AND SILUET_CONDA_OPTIONS)
    message(STATUS "Installing ${arg_CONDA} from conda-forge")
    execute_process(
      COMMAND "${SILUET_CONDA}" create --yes --quiet ${SILUET_CONDA_OPTIONS} --override-channels
              --channel conda-forge --prefix "${prefix}" ${arg_CONDA}
      OUTPUT_QUIET)
    find_package(${package} ${arg_VERSION} CONFIG QUIET PATHS "${prefix}" NO_DEFAULT_PATH)
  endif()

  if(${package}_FOUND)
    message(STATUS "Using ${package} ${${package}_VERSION} from ${${package}_DIR}")
    cmake_path(IS_PREFIX prefix "${${package}_DIR}" from_conda)
    set(${package}_FROM_CONDA ${from_conda} PARENT_SCOPE)
    return()
  endif()

  message(STATUS "Building ${package} from ${arg_GIT}")
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW) # so that these variables override its options
  foreach(option IN LISTS arg_OPTIONS ITEMS BUILD_SHARED_LIBS=OFF)
    string(REPLACE "=" ";" name_and_value "${option}")
    set(${name_and_value})
  endforeach()
  FetchContent_Declare(${package} GIT_REPOSITORY "${arg_GIT}" GIT_TAG "${arg_TAG}" SYSTEM
                       EXCLUDE_FROM_ALL)
  FetchContent_MakeAvailable(${package})
endfunction()

cmake_minimum_required(VERSION 3.25)
project(Verbatim VERSION 0.1.0 LANGUAGES CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(FATAL_ERROR "Verbatim runs on x86-64 Linux only")
endif()

option(VERBATIM_TESTS "Build the tests and benchmarks" OFF)
set(VERBATIM_SANITIZE "" CACHE STRING "Build only the unit tests, with -fsanitize=<this>")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -mprfchw)
if(VERBATIM_SANITIZE)
  add_compile_options(-fsanitize=${VERBATIM_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${VERBATIM_SANITIZE})
endif()

if(VERBATIM_SANITIZE)
  add_subdirectory(src EXCLUDE_FROM_ALL)  # Only the layers that the tests link are built.
else()
  add_subdirectory(src)
  add_subdirectory(packaging)
endif()
if(VERBATIM_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

if(VERBATIM_SANITIZE)
  return()
endif()

find_package(benchmark REQUIRED)
add_executable(limits limits.cpp)
target_link_libraries(limits PRIVATE benchmark::benchmark_main)
add_library(second_thread MODULE second_thread.cpp)
add_executable(connections connections.cpp)
target_link_libraries(connections PRIVATE rdmacm ibverbs)
find_package(PkgConfig REQUIRED)
pkg_check_modules(mpi REQUIRED IMPORTED_TARGET ompi-c)
add_executable(stencil stencil.cpp)
target_compile_definitions(stencil PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(stencil PRIVATE PkgConfig::mpi)

add_custom_target(benchmarks)
add_dependencies(benchmarks verbatim verbatim_preload idle limits second_thread connections
  stencil await_listener)

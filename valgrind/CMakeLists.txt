# The CPU observer. It is a separate program, linked with Valgrind's core, and under its licence.
find_package(PkgConfig REQUIRED)
pkg_check_modules(VALGRIND valgrind)
if(NOT VALGRIND_FOUND)
  message(WARNING "Without Valgrind's headers and archives, `verbatim check` will not run")
  return()
endif()
pkg_get_variable(load_address valgrind valt_load_address)
find_file(VALGRIND_PRELOAD vgpreload_core-amd64-linux.so REQUIRED
  PATHS ${VALGRIND_PREFIX}/libexec/valgrind ${VALGRIND_LIBDIR}/valgrind)

set(folder libexec/verbatim)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
file(COPY ${VALGRIND_PRELOAD} DESTINATION ${PROJECT_BINARY_DIR}/${folder})

add_executable(observer_tool accesses.cpp channels.cpp instrument.cpp lookahead.cpp mappings.cpp
  overrides.cpp pages.cpp readiness.cpp runs.cpp runtime.cpp system_calls.cpp threads.cpp
  timeline.cpp tool.cpp unix_peers.cpp)
set_target_properties(observer_tool PROPERTIES OUTPUT_NAME verbatim-amd64-linux
  POSITION_INDEPENDENT_CODE OFF UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(observer_tool PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(observer_tool SYSTEM PRIVATE ${VALGRIND_INCLUDE_DIRS})
target_compile_definitions(observer_tool PRIVATE
  VGA_amd64 VGO_linux VGP_amd64_linux VGPV_amd64_linux_vanilla)
target_compile_options(observer_tool PRIVATE -O2 -fno-pie -fno-exceptions -fno-rtti
  -fno-stack-protector -fno-strict-aliasing -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS)
target_link_options(observer_tool PRIVATE -static -no-pie -nodefaultlibs -nostartfiles -u _start
  LINKER:-Ttext-segment=${load_address},--wrap=vgModuleLocal_get_linux_syscall_entry
  LINKER:--wrap=vgModuleLocal_read_debuginfo_dwarf3,--wrap=vgModuleLocal_img_from_local_file
  LINKER:--wrap=sanityCheckIRSB)
target_link_directories(observer_tool PRIVATE ${VALGRIND_LIBRARY_DIRS})
target_link_libraries(observer_tool PRIVATE stdc++ ${VALGRIND_LIBRARIES} gcc-sup-amd64-linux)

# The compiler must not turn these loops back into calls of what they replace.
add_library(observer_strings MODULE strings.cpp)
set_target_properties(observer_strings PROPERTIES
  PREFIX "" OUTPUT_NAME vgpreload_verbatim-amd64-linux)
target_compile_options(observer_strings PRIVATE -O2 -fno-builtin -fno-tree-vectorize
  -fno-exceptions -fno-stack-protector)
target_link_options(observer_strings PRIVATE LINKER:--as-needed,-z,now)

add_executable(observe launcher.cpp)
target_compile_options(observe PRIVATE -O0)
add_dependencies(observe observer_tool observer_strings)
add_dependencies(verbatim observe)

install(TARGETS observe observer_tool observer_strings DESTINATION ${folder})
install(FILES ${VALGRIND_PRELOAD} COPYING DESTINATION ${folder})

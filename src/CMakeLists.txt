# Most of a file's time goes into the standard headers, so several are compiled as one.
set(CMAKE_UNITY_BUILD ON)
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
endif()

# Each folder is a library, with its subfolders, and may use only those listed before it. A
# protocol/ subfolder is one of its own, since it does no I/O and the broker and tests link it alone.
function(add_layer folder)
  string(REPLACE / _ name ${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/src/${folder}/protocol/")
  add_library(verbatim_${name} STATIC ${sources})
  target_include_directories(verbatim_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(verbatim_${name} PUBLIC ${ARGN})
endfunction()

# Makes the files of nics/ into strings for model/nic/nic_file.cpp.
function(add_built_in_nics target)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/nics/*.toml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  foreach(file IN LISTS files)
    cmake_path(GET file STEM name)
    file(READ ${file} text)
    string(APPEND nics "{\"${name}\", R\"toml(${text})toml\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/built_in_nics.inc CONTENT "@nics@" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()

add_layer(os)
# Static, since the library may need only libc at run time.
find_library(LIBDEFLATE libdeflate.a REQUIRED)
add_layer(ib ${LIBDEFLATE})
add_layer(fabric verbatim_os verbatim_ib)
add_layer(trace verbatim_fabric)
add_layer(nic verbatim_trace)
add_layer(link verbatim_nic)
add_layer(memory verbatim_nic)
add_layer(driver verbatim_link verbatim_memory)
add_layer(subnet verbatim_fabric)
add_layer(mad/protocol verbatim_os)
add_layer(mad verbatim_mad_protocol verbatim_driver verbatim_subnet)
add_layer(cm/protocol verbatim_fabric)
add_layer(cm verbatim_cm_protocol verbatim_mad)
add_layer(broker verbatim_mad_protocol verbatim_link verbatim_subnet)

# The layers so far have the same flags and mostly the same headers, so clang-tidy gets them as one.
if(VERBATIM_LINT)
  get_directory_property(layers BUILDSYSTEM_TARGETS)
  add_library(all_layers OBJECT)
  foreach(layer IN LISTS layers)
    get_target_property(sources ${layer} SOURCES)
    target_sources(all_layers PRIVATE ${sources})
    target_link_libraries(all_layers PRIVATE ${layer})
    set_target_properties(${layer} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endforeach()
endif()

# These are for the commands alone.
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tomlplusplus REQUIRED)
add_layer(rules verbatim_fabric fmt::fmt tomlplusplus::tomlplusplus)
find_library(LIBDW dw REQUIRED)
add_layer(check verbatim_os fmt::fmt)
add_layer(recording verbatim_trace fmt::fmt)
add_layer(model verbatim_recording verbatim_nic verbatim_rules fmt::fmt)
add_built_in_nics(verbatim_model)
add_layer(report verbatim_check verbatim_model nlohmann_json::nlohmann_json ${LIBDW})
target_compile_options(verbatim_report PRIVATE -O0)
# Their speed depends on inlining across files.
set_target_properties(verbatim_check verbatim_model PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

# The library runs inside other programs, so it brings its own C++ runtime and hides it.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
file(GLOB_RECURSE preload_sources CONFIGURE_DEPENDS preload/*.cpp)
add_library(verbatim_preload MODULE ${preload_sources})
target_link_libraries(verbatim_preload PRIVATE verbatim_cm)
target_link_options(verbatim_preload PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--exclude-libs,ALL,--gc-sections,-z,defs,-z,now,-z,nodelete,-Bsymbolic-functions
  LINKER:--version-script=${exports})
set_target_properties(verbatim_preload PROPERTIES
  OUTPUT_NAME verbatim LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS ${exports})

find_package(CLI11 REQUIRED)
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(verbatim ${cli_sources})
target_link_libraries(verbatim PRIVATE verbatim_broker verbatim_rules verbatim_report CLI11::CLI11)
target_compile_definitions(verbatim PRIVATE VERBATIM_VERSION="${PROJECT_VERSION}")
set_target_properties(verbatim PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(verbatim PRIVATE -O0)

# Builds whose shared layouts or protocols may differ get different ids, and refuse each other.
file(GLOB_RECURSE shared_sources CONFIGURE_DEPENDS ib/* fabric/* trace/* nic/* link/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared_sources})
foreach(source IN LISTS shared_sources)
  file(SHA1 ${source} hash)
  string(SHA1 build_id "${build_id}${hash}")
endforeach()
string(SUBSTRING ${build_id} 0 16 build_id)
set_source_files_properties(fabric/protocol.cpp PROPERTIES
  COMPILE_DEFINITIONS VERBATIM_BUILD_ID=0x${build_id})

# The tracer shares another thread's thread-local storage, so the compiler must add no calls to it.
set_source_files_properties(
  memory/fork_escort.cpp memory/interrupted_call.cpp memory/thread_freezer.cpp memory/tracer.cpp
  PROPERTIES COMPILE_OPTIONS "-fno-builtin;-fno-stack-protector;-fno-sanitize=all")

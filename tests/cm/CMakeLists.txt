file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_verbs_program(cm_tests ${sources})
target_include_directories(cm_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cm_tests PRIVATE rdmacm)

foreach(link ib roce)
  add_verbs_test(cm.${link} cm_tests OPTIONS --link ${link})
endforeach()

# The kernel's header and librdmacm's declare the same names.
set_source_files_properties(commands_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

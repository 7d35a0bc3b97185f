# find_package(geartrain) gives geartrain::geartrain for programs, geartrain::sdk for plugins, and:
#
#   geartrain_add_plugin(<name> SOURCES <file>... [MANIFEST <file>])
#
# It builds the folder <name>/ with lib<name>.so and the manifest.
if(NOT TARGET geartrain::sdk)
  get_filename_component(_geartrain_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(geartrain::sdk INTERFACE IMPORTED)
  target_include_directories(geartrain::sdk INTERFACE "${_geartrain_root}/include")
  target_compile_features(geartrain::sdk INTERFACE cxx_std_17)
  add_library(geartrain::geartrain SHARED IMPORTED)
  target_include_directories(geartrain::geartrain INTERFACE "${_geartrain_root}/include")
  set_target_properties(geartrain::geartrain PROPERTIES
                        IMPORTED_LOCATION "${_geartrain_root}/lib/libgeartrain.so")
endif()

function(geartrain_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 plugin "" MANIFEST SOURCES)
  if(NOT plugin_MANIFEST)
    set(plugin_MANIFEST manifest.textproto)
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  add_library(${name} MODULE ${plugin_SOURCES})
  target_link_libraries(${name} PRIVATE geartrain::sdk)
  target_link_options(${name} PRIVATE "LINKER:-z,defs"
                      "LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin_exports.lds")
  # The generator expression keeps a multi-configuration generator from adding a folder.
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "$<1:${folder}>")
  configure_file("${plugin_MANIFEST}" "${folder}/manifest.textproto" COPYONLY)
endfunction()

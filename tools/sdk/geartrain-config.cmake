# find_package(geartrain) gives geartrain::geartrain for programs, geartrain::sdk for plugins, and:
#
#   geartrain_add_plugin(<name> SOURCES <file>... [MANIFEST <file>])
#
# It builds the folder <name>/ with lib<name>.so and the manifest. A plugin that links to one of these
# also compiles its sources: geartrain::kit, geartrain::accelerator_kit after find_package(absl), and
# geartrain::elements_kit after find_package(Eigen3).
if(NOT TARGET geartrain::sdk)
  get_filename_component(_geartrain_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(geartrain::sdk INTERFACE IMPORTED)
  target_include_directories(geartrain::sdk INTERFACE "${_geartrain_root}/include")
  target_compile_features(geartrain::sdk INTERFACE cxx_std_17)
  add_library(geartrain::geartrain SHARED IMPORTED)
  target_include_directories(geartrain::geartrain INTERFACE "${_geartrain_root}/include")
  set_target_properties(geartrain::geartrain PROPERTIES
                        IMPORTED_LOCATION "${_geartrain_root}/lib/libgeartrain.so")

  function(_geartrain_add_kit name folder)
    file(GLOB sources "${_geartrain_root}/include/geartrain/kit/src/${folder}/*.cc")
    add_library(geartrain::${name} INTERFACE IMPORTED)
    target_sources(geartrain::${name} INTERFACE ${sources})
    target_compile_features(geartrain::${name} INTERFACE cxx_std_20)
    target_link_libraries(geartrain::${name} INTERFACE ${ARGN})
  endfunction()
  _geartrain_add_kit(kit . geartrain::sdk)
  _geartrain_add_kit(accelerator_kit abseil geartrain::kit absl::function_ref absl::status
                     absl::statusor absl::strings ${CMAKE_DL_LIBS} -pthread)
  _geartrain_add_kit(elements_kit eigen geartrain::kit Eigen3::Eigen)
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

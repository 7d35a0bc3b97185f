cmake_minimum_required(VERSION 3.18)
project(server CXX)

find_package(geartrain 0.1 REQUIRED)
find_package(Threads REQUIRED)
add_executable(server server.cc)
target_compile_features(server PRIVATE cxx_std_17)
target_link_libraries(server PRIVATE geartrain::geartrain Threads::Threads)

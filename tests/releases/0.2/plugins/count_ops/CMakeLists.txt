cmake_minimum_required(VERSION 3.17)
project(count_ops CXX)

find_package(geartrain REQUIRED)
geartrain_add_plugin(count_ops SOURCES count_ops.cc histogram.cc)

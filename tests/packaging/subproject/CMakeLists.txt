cmake_minimum_required(VERSION 3.22)
project(uses_darn LANGUAGES C)

add_subdirectory(../../.. darn)
add_executable(round_trip ../../../examples/round_trip.c)
target_link_libraries(round_trip PRIVATE darn::darn)

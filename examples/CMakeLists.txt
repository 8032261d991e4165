# A project of its own, which uses an installed darn.
cmake_minimum_required(VERSION 3.22)
project(darn_examples LANGUAGES C)

find_package(darn 0.1 REQUIRED)

add_executable(round_trip round_trip.c)
target_link_libraries(round_trip PRIVATE darn::darn)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  foreach(name IN ITEMS sort graph)
    add_executable(${name} ${name}.cu)
    target_link_libraries(${name} PRIVATE darn::darn)
  endforeach()
endif()

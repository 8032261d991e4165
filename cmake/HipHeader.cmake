# The HIP backend is built where HIP's headers are found. The runtime is loaded only at run time.
set(DARN_HIP AUTO CACHE STRING "Build the HIP backend: ON, OFF, or AUTO for wherever its headers are found")
set(darn_has_hip OFF)
if(DARN_HIP)
  find_path(DARN_HIP_INCLUDE_DIR hip/hip_runtime_api.h
    HINTS "$ENV{ROCM_PATH}/include" "$ENV{HIP_PATH}/include" /opt/rocm/include
    DOC "The folder that holds hip/hip_runtime_api.h")
  if(DARN_HIP_INCLUDE_DIR)
    set(darn_has_hip ON)
    add_library(darn_hip_header INTERFACE)
    target_include_directories(darn_hip_header SYSTEM INTERFACE ${DARN_HIP_INCLUDE_DIR})
    target_compile_definitions(darn_hip_header INTERFACE DARN_HAS_HIP __HIP_PLATFORM_AMD__)
  elseif(NOT DARN_HIP STREQUAL AUTO)
    message(FATAL_ERROR "The HIP backend needs HIP's headers. Install libamdhip64-dev, or set ROCM_PATH.")
  endif()
endif()

# Finds cuda.h, the only part of CUDA that building darn needs. It comes from a toolkit or from the
# nvidia-cuda-runtime wheel, which pip installs for the build.
set(wheel_includes "")
find_package(Python 3.10 QUIET COMPONENTS Interpreter)
if(Python_FOUND)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
    OUTPUT_VARIABLE wheel_roots ERROR_QUIET)
  foreach(root IN LISTS wheel_roots)
    list(APPEND wheel_includes "${root}/cu13/include" "${root}/cuda_runtime/include")
  endforeach()
endif()

# pip builds in a temporary environment, so a cached path may be gone.
if(DARN_CUDA_INCLUDE_DIR AND NOT EXISTS "${DARN_CUDA_INCLUDE_DIR}/cuda.h")
  unset(DARN_CUDA_INCLUDE_DIR CACHE)
endif()
set(cuda_includes ${wheel_includes} "$ENV{CUDA_HOME}/include" "$ENV{CUDA_PATH}/include" /usr/local/cuda/include)
find_path(DARN_CUDA_INCLUDE_DIR cuda.h HINTS ${cuda_includes} DOC "The folder that holds cuda.h")
if(NOT DARN_CUDA_INCLUDE_DIR)
  message(FATAL_ERROR "darn needs cuda.h. Run `pip install nvidia-cuda-runtime`, or set CUDA_HOME to a CUDA toolkit.")
endif()

# NVTX is only headers, and only the setting `nvtx` needs it.
if(DARN_NVTX_INCLUDE_DIR AND NOT EXISTS "${DARN_NVTX_INCLUDE_DIR}/nvtx3")
  unset(DARN_NVTX_INCLUDE_DIR CACHE)
endif()
find_path(DARN_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${cuda_includes} DOC "The folder that holds nvtx3")

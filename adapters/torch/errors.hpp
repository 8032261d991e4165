#pragma once

#include <c10/util/Exception.h>

#include "darn/darn.hpp"

namespace darn::torch {

// Runs `body`, and turns darn's exceptions into PyTorch's.
template <typename Body>
auto translated(Body body) {
  try {
    return body();
  } catch (const OutOfMemory& error) {
    C10_THROW_ERROR(OutOfMemoryError, c10::str("CUDA ", error.what()));
  } catch (const Error& error) {
    C10_THROW_ERROR(Error, c10::str("darn: ", error.what()));
  }
}

}  // namespace darn::torch

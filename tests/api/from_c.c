/* Compiled as C, so that the header stays C. */
#include "darn/darn.h"

darn_status round_trip_from_c(size_t size, size_t* block_size) {
  void* block = NULL;
  darn_block_info info = {.struct_size = sizeof info};
  darn_status status = darn_allocate(0, size, NULL, &block);
  if (status == DARN_OK) status = darn_find_block(block, &info);
  *block_size = info.size;
  return status == DARN_OK ? darn_free(block) : status;
}

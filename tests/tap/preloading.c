/* A program that is linked against the driver, and gets the tap from LD_PRELOAD. */
#include <darn/darn.h>
#include <stdio.h>

/* NOLINTBEGIN(readability-identifier-naming) */
int cuMemAlloc_v2(void** address, size_t size);
int cuMemGetAddressRange_v2(void** base, size_t* size, void* address);
/* NOLINTEND(readability-identifier-naming) */

int main(void) {
  void* block = NULL;
  void* base = NULL;
  size_t size = 0;
  if (darn_allocate(0, 200 << 20, NULL, &block) != DARN_OK) return 1;
  cuMemGetAddressRange_v2(&base, &size, (char*)block + (100 << 20));
  darn_free(block);
  printf("%d ", base == block && size == 200 << 20);
  printf("%d\n", cuMemAlloc_v2(&block, 200 << 20));
  return 0;
}

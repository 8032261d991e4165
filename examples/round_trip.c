/* Sends some text to a GPU and back. With DARN_CONFIG=backend:host it needs no GPU. */
#include <darn/darn.h>
#include <stdio.h>
#include <stdlib.h>

static void check(darn_status status) {
  if (status == DARN_OK) return;
  fprintf(stderr, "%s\n", darn_last_error());
  exit(1);
}

int main(void) {
  const char text[] = "there and back";
  void* on_gpu = NULL;
  void* pinned = NULL;
  check(darn_allocate(0, sizeof text, NULL, &on_gpu));
  check(darn_allocate_pinned(0, sizeof text, &pinned));
  check(darn_copy(on_gpu, text, sizeof text, 0, NULL));
  check(darn_copy(pinned, on_gpu, sizeof text, 0, NULL));

  darn_stats stats = {.struct_size = sizeof stats};
  check(darn_get_stats(0, &stats));
  printf("%s, in a block of %lld bytes\n", (const char*)pinned, (long long)stats.live_bytes.all.current);
  check(darn_free_pinned(pinned));
  check(darn_free(on_gpu));
  return 0;
}

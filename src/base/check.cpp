#include "base/check.hpp"

#include <cstdio>
#include <cstdlib>

namespace darn::core {

void invariant_broken(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "darn: broken invariant at %s:%d: %s\nThis is a bug in darn; please report it.\n",
               file, line, condition);
  std::abort();
}

}  // namespace darn::core

#include "api/process.hpp"
#include "darn/private.h"

using namespace darn::core;

void darn_private_write_journal(const char* lines) noexcept {
  const Allocator* allocator = Process::allocator_if_running();
  if (allocator != nullptr && allocator->journal() != nullptr) allocator->journal()->write_lines(lines);
}

void darn_private_label_request(const char* label) noexcept { Journal::label_request(label); }

void darn_private_mark_operator(int enters) noexcept { Journal::mark_operator(enters != 0); }

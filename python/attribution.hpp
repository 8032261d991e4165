#pragma once

#include <nanobind/nanobind.h>

// Defines the functions that choose how a request's stack is written, and that add to the journal.
void define_attribution(nanobind::module_& module);

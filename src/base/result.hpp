#pragma once

#include <memory>
#include <string>
#include <utility>

#include "base/check.hpp"
#include "darn/types.h"

namespace darn::core {

// Success, or a code with a message for the user. One pointer wide, so success costs nothing.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(darn_status code, std::string message)
      : failure_(std::make_unique<Failure>(Failure{code, std::move(message)})) {}

  bool ok() const { return failure_ == nullptr; }
  darn_status code() const { return ok() ? DARN_OK : failure_->code; }
  std::string message() const { return ok() ? std::string() : failure_->message; }

  // Marks a failure as deliberately dropped: in a rollback, the first error is the one to report.
  void ignore() const {}

  // For steps that all run although one fails.
  void keep_first(Status next) {
    if (ok()) failure_ = std::move(next.failure_);
  }

 private:
  struct Failure {
    darn_status code;
    std::string message;
  };
  std::unique_ptr<Failure> failure_;
};

template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status failure) : status_(std::move(failure)) { DARN_CHECK(!status_.ok()); }

  bool ok() const { return status_.ok(); }
  darn_status code() const { return status_.code(); }
  std::string message() const { return status_.message(); }
  Status take_status() { return std::move(status_); }

  T& operator*() { return value_; }
  const T& operator*() const { return value_; }
  T* operator->() { return &value_; }
  const T* operator->() const { return &value_; }

 private:
  T value_{};
  Status status_;
};

}  // namespace darn::core

// Returns from the calling function if `status` is a failure.
#define DARN_TRY(status)                                                                       \
  do {                                                                                         \
    if (::darn::core::Status darn_status_ = (status); !darn_status_.ok()) return darn_status_; \
  } while (false)

// Declares `name` as the value of `result`, or returns its failure from the calling function.
#define DARN_LET(name, result)                                 \
  auto name##_result = (result);                               \
  if (!name##_result.ok()) return name##_result.take_status(); \
  auto& name = *name##_result  // NOLINT(bugprone-macro-parentheses)

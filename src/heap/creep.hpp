#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace darn::core {

// Finds a size that keeps rising by small steps among other requests, as that of a cache which grows by
// torch.cat does. It follows one candidate at a time, and takes the next that comes once that stops rising.
class Creep {
 public:
  // `size` may become the candidate only if `is_free`, so that two of these do not follow the same one.
  void note(std::size_t size, bool is_free) {
    repeats_ += size == size_ ? 1 : 0;
    if (size > size_ && covers(size) && repeats_ >= kLeastRepeats) {
      rise_to(size);
    } else if (patience_ > 0) {
      --patience_;
    } else {
      *this = {};
      if (is_free) follow(size);
    }
  }

  std::size_t size() const { return size_; }
  bool is_steady() const { return rises_ >= kSteadyRises; }

  // Whether `size` is that of the present step, the last or the next.
  bool covers(std::size_t size) const { return size - from_ <= width_; }

 private:
  static constexpr std::size_t kWidestStep = 16;
  // A cache has many blocks of each size. Among random sizes, some one is always a little above the last.
  static constexpr std::uint32_t kLeastRepeats = 3;
  static constexpr std::uint32_t kSteadyRises = 32;
  // A prime number of requests goes to each candidate, so that a loop cannot offer the same one every time.
  static constexpr std::uint32_t kPatience = 509 - 1;

  void follow(std::size_t size) {
    first_ = from_ = size_ = size;
    width_ = size / kWidestStep;
    patience_ = kPatience;
  }

  // Once the usual step is known, the range is only a few steps wide. A fixed size that the rising one passes
  // is then mistaken for it only briefly.
  void rise_to(std::size_t size) {
    constexpr std::uint32_t kRisesForAMean = 8;
    from_ = std::exchange(size_, size);
    ++rises_;
    repeats_ = 0;
    width_ = size - from_ + (rises_ < kRisesForAMean ? size / kWidestStep : 4 * (size - first_) / rises_);
    patience_ = kPatience;
  }

  std::size_t from_ = 0;
  std::size_t width_ = 0;
  std::size_t size_ = 0;
  std::size_t first_ = 0;
  std::uint32_t rises_ = 0;
  std::uint32_t repeats_ = 0;  // of the present size
  std::uint32_t patience_ = 0;
};

}  // namespace darn::core

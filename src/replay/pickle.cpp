#include "replay/pickle.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/text.hpp"

namespace darn::core {
namespace {

constexpr std::uint16_t kMostNesting = 100;
constexpr std::size_t kMostInTuple = 60'000;  // counting those inside; hashing one visits them all
constexpr std::size_t kMostMemoGap = 1 << 16;

Status refuse(std::string message) { return {DARN_INVALID_ARGUMENT, std::move(message)}; }

// Follows the unpickler's stack, keeping only the shape of each value.
class PickleChecker {
 public:
  explicit PickleChecker(std::string_view bytes) : rest_(bytes) {}

  Status run() {
    for (;;) {
      const auto opcode = static_cast<unsigned char>(number(1));
      if (!cut_short_ && opcode == '.') return {};
      Status status = step(opcode);
      if (cut_short_) return refuse("the pickle is cut short");
      if (damaged_) return refuse("the pickle is damaged");
      if (!status.ok()) return status;
    }
  }

 private:
  struct Shape {
    std::uint16_t depth = 0;
    std::uint16_t in_tuple = 0;
  };

  std::string_view take(std::uint64_t size) {
    cut_short_ = cut_short_ || size > rest_.size();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::uint64_t number(unsigned size) {
    std::uint64_t value = 0;
    unsigned shift = 0;
    for (const char byte : take(size))
      value |= std::uint64_t{static_cast<unsigned char>(byte)} << std::exchange(shift, shift + 8);
    return value;
  }

  Status push(Shape shape) {
    stack_.push_back(shape);
    return {};
  }

  Status skip_value(std::uint64_t size) {
    take(size);
    return push({});
  }

  std::size_t since_mark() {
    damaged_ = damaged_ || marks_.empty() || marks_.back() > stack_.size();
    if (damaged_) return 0;
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  // Moves the top `count` values into a new tuple, or else into the container below them.
  Status gather(std::size_t count, bool into_tuple) {
    damaged_ = damaged_ || count + (into_tuple ? 0 : 1) > stack_.size();
    if (damaged_) return {};
    std::uint16_t depth = 0;
    std::size_t inside = count;
    for (; count > 0; --count, stack_.pop_back()) {
      depth = std::max(depth, stack_.back().depth);
      inside += stack_.back().in_tuple;
    }
    if (++depth > kMostNesting) return refuse(concat("the pickle nests more than ", kMostNesting, " deep"));
    if (!into_tuple) {
      stack_.back().depth = std::max(stack_.back().depth, depth);
      return {};
    }
    if (inside > kMostInTuple)
      return refuse(concat("a tuple in the pickle has more than ", kMostInTuple, " items"));
    return push({depth, static_cast<std::uint16_t>(inside)});
  }

  Status remember(std::uint64_t index) {
    damaged_ = damaged_ || stack_.empty() || index > remembered_ + kMostMemoGap;
    if (damaged_) return {};
    remembered_ += index >= memo_.size() ? 1 : 0;
    memo_.resize(std::max<std::size_t>(memo_.size(), index + 1));
    memo_[index] = stack_.back();
    return {};
  }

  Status recall(std::uint64_t index) {
    damaged_ = damaged_ || index >= memo_.size();
    return damaged_ ? Status() : push(memo_[index]);
  }

  Status step(unsigned char opcode) {
    switch (opcode) {
      case 0x80:  // PROTO
      case 0x95:  // FRAME
        take(opcode == 0x80 ? 1 : 8);
        return {};
      case '(':
        marks_.push_back(stack_.size());
        return {};
      case 'N':
      case 0x88:  // NEWTRUE
      case 0x89:  // NEWFALSE
      case ']':
      case '}':
      case ')':
        return push({});
      case 'K':
        return skip_value(1);
      case 'M':
        return skip_value(2);
      case 'J':
        return skip_value(4);
      case 'G':
        return skip_value(8);
      case 'C':
      case 0x8a:  // LONG1
      case 0x8c:  // SHORT_BINUNICODE
        return skip_value(number(1));
      case 'B':
      case 'X':
        return skip_value(number(4));
      case 'a':
        return gather(1, false);
      case 's':
        return gather(2, false);
      case 'e':
      case 'u':
        return gather(since_mark(), false);
      case 't':
        return gather(since_mark(), true);
      case 0x85:  // TUPLE1 to TUPLE3
      case 0x86:
      case 0x87:
        return gather(opcode - 0x84U, true);
      case 'q':
      case 'r':
        return remember(number(opcode == 'q' ? 1 : 4));
      case 0x94:  // MEMOIZE
        return remember(remembered_);
      case 'h':
      case 'j':
        return recall(number(opcode == 'h' ? 1 : 4));
      case 'c':
      case 0x93:  // STACK_GLOBAL
        return refuse(
            "the pickle names Python code, which darn never loads; a memory snapshot holds only data");
      default:
        return refuse(
            concat("the pickle is damaged, or holds something other than plain data (opcode ", +opcode, ")"));
    }
  }

  std::string_view rest_;
  std::vector<Shape> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Shape> memo_;
  std::size_t remembered_ = 0;
  bool cut_short_ = false;
  bool damaged_ = false;
};

}  // namespace

Status check_pickle(std::string_view bytes) { return PickleChecker(bytes).run(); }

}  // namespace darn::core

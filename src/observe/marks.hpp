#pragma once

namespace darn::core {

// An NVTX range in the domain "darn", for as long as the object lives. It does nothing unless switched on.
class Mark {
 public:
  static bool is_built_in();
  static void switch_on();  // for the whole process

  explicit Mark(const char* name);
  ~Mark();
  Mark(const Mark&) = delete;
  Mark& operator=(const Mark&) = delete;

 private:
  void* domain_ = nullptr;
};

}  // namespace darn::core

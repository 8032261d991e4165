// The function that CuPy calls for each array. darn/_cupy.py has the steps that are rare.

#include "cupy.hpp"

#include <array>
#include <atomic>
#include <cstdint>
#include <utility>

#include "cupy_memory.hpp"

namespace nb = nanobind;

namespace {

template <typename... Objects>
nb::object call(nb::handle function, const Objects&... objects) {
  const std::array<PyObject*, sizeof...(objects)> arguments{objects.ptr()...};
  PyObject* result = PyObject_Vectorcall(function.ptr(), arguments.data(), arguments.size(), nullptr);
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

// It takes any integer, such as NumPy's.
std::size_t to_size(nb::handle number) {
  const nb::object integer = nb::steal(PyNumber_Index(number.ptr()));
  const std::size_t size = integer.is_valid() ? PyLong_AsSize_t(integer.ptr()) : SIZE_MAX;
  if (size == SIZE_MAX && PyErr_Occurred() != nullptr) nb::raise_python_error();
  return size;
}

// The result has no block if memory has run out. `is_over_limit` then says whether CuPy's own limit was why.
CupyMemory::Counted try_allocate(int device, std::size_t size, darn_stream stream, bool& is_over_limit) {
  CupyMemory::Counted counted{nullptr, &CupyShare::of(device), CupyShare::rounded(size)};
  is_over_limit = !counted.share->take(counted.bytes);
  if (is_over_limit) return counted;
  const WithoutGil released;
  const darn_status status = darn_allocate(device, size, stream, &counted.block);
  if (status != DARN_OK) counted.share->give_back(counted.bytes);
  if (status != DARN_OUT_OF_MEMORY) darn::detail::check(status);
  return counted;
}

// `prepare` is called with a device before its first request. `refuse` raises CuPy's error when memory has
// run out. It is called with the device, the size, and darn's message, which is None if CuPy's limit has
// refused.
class CupyAllocator {
 public:
  CupyAllocator(nb::handle cuda, nb::object prepare, nb::object refuse)
      : get_device_(cuda.attr("runtime").attr("getDevice")),
        get_stream_(cuda.attr("get_current_stream")),
        make_empty_(cuda.attr("Memory")),
        make_pointer_(cuda.attr("MemoryPointer")),
        prepare_(std::move(prepare)),
        refuse_(std::move(refuse)),
        memory_(cuda.attr("BaseMemory")) {}

  nb::object allocate(nb::handle size_object) {
    const std::size_t size = to_size(size_object);
    if (size == 0) return call(make_pointer_, call(make_empty_, zero_), zero_);
    const nb::object device_object =
        has_one_device_.load(std::memory_order_relaxed) ? zero_ : call(get_device_);
    const int device = nb::cast<int>(device_object);
    if (!is_prepared(device)) prepare(device);

    nb::object stream = call(get_stream_, device_object);
    void* const handle = PyLong_AsVoidPtr(nb::getattr(stream, ptr_).ptr());
    if (handle == nullptr && PyErr_Occurred() != nullptr) nb::raise_python_error();
    bool is_over_limit = false;
    CupyMemory::Counted counted = try_allocate(device, size, handle, is_over_limit);
    if (counted.block == nullptr) {  // CuPy's own pool also frees arrays that are only in cycles
      nb::module_::import_("gc").attr("collect")();
      counted = try_allocate(device, size, handle, is_over_limit);
    }
    if (counted.block == nullptr)
      call(refuse_, device_object, size_object,
           is_over_limit ? nb::none() : nb::object(nb::str(darn_last_error())));
    return call(make_pointer_, memory_.own(counted, size_object, device_object, std::move(stream)), zero_);
  }

 private:
  static std::uint64_t bit_of(int device) {
    return device >= 0 && device < 64 ? std::uint64_t{1} << device : 0;
  }
  bool is_prepared(int device) const {
    return (prepared_.load(std::memory_order_acquire) & bit_of(device)) != 0;
  }

  void prepare(int device) {
    call(prepare_, nb::int_(device));
    has_one_device_ = darn::device_count() == 1;
    prepared_ |= bit_of(device);
  }

  const nb::object get_device_;
  const nb::object get_stream_;
  const nb::object make_empty_;
  const nb::object make_pointer_;
  const nb::object prepare_;
  const nb::object refuse_;
  const CupyMemory memory_;
  const nb::object ptr_ = nb::steal(PyUnicode_InternFromString("ptr"));
  const nb::object zero_ = nb::int_(0);
  std::atomic<std::uint64_t> prepared_{0};   // a bit for each device
  std::atomic<bool> has_one_device_{false};  // so there is no need to ask which is current
};

}  // namespace

// The allocator is never destroyed, because CuPy may call it until the interpreter is gone.
void define_cupy_allocator(nb::module_& module) {
  module.def("make_cupy_allocator", [](nb::handle cuda, nb::object prepare, nb::object refuse) {
    auto* allocator = new CupyAllocator(cuda, std::move(prepare), std::move(refuse));
    return nb::cpp_function([allocator](nb::handle size) { return allocator->allocate(size); });
  });
  module.def("cupy_used_bytes", [](int device) { return CupyShare::of(device).used(); });
  module.def("set_cupy_limit", [](int device, std::size_t bytes) { CupyShare::of(device).limit = bytes; });
}

#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "blocks.hpp"
#include "cupy_shares.hpp"

// Makes instances of a subclass of cupy.cuda.BaseMemory that owns a block of darn's. The subclass is defined
// here because one in Python, or an UnownedMemory and its owner, takes longer to make than the block does.
class CupyMemory {
 public:
  explicit CupyMemory(nanobind::handle base) {
    const auto* base_type = reinterpret_cast<PyTypeObject*>(base.ptr());
    std::array<PyType_Slot, 2> slots{{{Py_tp_dealloc, reinterpret_cast<void*>(drop)}, {}}};
    const auto base_size = static_cast<std::size_t>(base_type->tp_basicsize);
    const std::size_t size =
        (base_size + alignof(Fields) - 1) / alignof(Fields) * alignof(Fields) + sizeof(Fields);
    PyType_Spec spec{"darn._heap.CupyMemory", static_cast<int>(size), 0, Py_TPFLAGS_DEFAULT, slots.data()};
    type_ = nanobind::steal(PyType_FromSpecWithBases(&spec, base.ptr()));
    if (!type_.is_valid()) nanobind::raise_python_error();
    address_ = base.attr("ptr");
    size_ = base.attr("size");
    device_ = base.attr("device_id");
  }

  // A block, and what it counts towards CuPy's share.
  struct Counted {
    void free() const {
      if (block == nullptr) return;
      free_with_gil(darn_free, block);
      share->give_back(bytes);
    }

    void* block;
    CupyShare* share;
    std::size_t bytes;
  };

  // The result frees the block when it is dropped, and keeps `stream` alive until then. A failure frees it
  // too.
  nanobind::object own(const Counted& counted, nanobind::handle size, nanobind::handle device,
                       nanobind::object stream) const {
    auto* type = reinterpret_cast<PyTypeObject*>(type_.ptr());
    nanobind::object memory = nanobind::steal(type->tp_new(type, no_arguments_.ptr(), nullptr));
    if (!memory.is_valid()) {
      counted.free();
      nanobind::raise_python_error();
    }
    fields_of(memory.ptr()) = {counted, stream.release().ptr()};
    set(memory, address_, nanobind::int_(reinterpret_cast<std::uintptr_t>(counted.block)));
    set(memory, size_, size);
    set(memory, device_, device);
    return memory;
  }

 private:
  // They follow those of the base class. All are null in an instance that a program has made by itself.
  struct Fields {
    Counted counted;
    PyObject* stream;
  };

  static Fields& fields_of(PyObject* memory) {
    return *(reinterpret_cast<Fields*>(reinterpret_cast<char*>(memory) + Py_TYPE(memory)->tp_basicsize) - 1);
  }

  static void set(nanobind::handle memory, nanobind::handle attribute, nanobind::handle value) {
    const descrsetfunc setter = Py_TYPE(attribute.ptr())->tp_descr_set;
    if (setter == nullptr) throw nanobind::type_error("darn does not know this CuPy's BaseMemory");
    if (setter(attribute.ptr(), memory.ptr(), value.ptr()) != 0) nanobind::raise_python_error();
  }

  // An instance holds a reference to its type. The base class drops that only if it is a heap type too.
  static void drop(PyObject* memory) {
    const Fields fields = fields_of(memory);
    PyTypeObject* type = Py_TYPE(memory);
    const bool base_drops_type = PyType_HasFeature(type->tp_base, Py_TPFLAGS_HEAPTYPE) != 0;
    type->tp_base->tp_dealloc(memory);
    if (!base_drops_type) Py_DECREF(type);
    fields.counted.free();
    Py_XDECREF(fields.stream);
  }

  nanobind::object type_;
  nanobind::object address_;  // these three are the descriptors of the base class's attributes
  nanobind::object size_;
  nanobind::object device_;
  const nanobind::tuple no_arguments_;
};

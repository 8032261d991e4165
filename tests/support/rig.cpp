#include "support/rig.hpp"

namespace darn::testing {

Rig::Rig(const Settings& settings, const FakeGpu::Options& options)
    : gpu(0, options),
      second_gpu(1, options),
      allocator_(std::make_unique<Allocator>(make_fake_driver({&gpu, &second_gpu}), settings)) {
  allocator_->listen_to_driver();
}

Rig::~Rig() {
  for (const int ordinal : {0, 1}) {
    if (DeviceAllocator* used = *allocator_->device_if_open(ordinal)) validate(*used);
  }
  allocator_->pinned().validate();
  for (FakeGpu* fake : {&gpu, &second_gpu}) {
    fake->disarm();
    fake->finish_all();
  }
  allocator_.reset();
  for (FakeGpu* fake : {&gpu, &second_gpu}) {
    EXPECT_THAT(fake->take_complaints(), IsEmpty());
    EXPECT_EQ(fake->resources(), 0U) << "driver resources leaked";
  }
}

StreamHandle Rig::vouched_stream(darn_vouch promise) {
  const StreamHandle stream = gpu.create_stream();
  must(device().vouch_stream(stream, promise));
  return stream;
}

Range Rig::allocate(std::size_t size, StreamHandle stream) {
  const Range block = Range::sized(must(allocator_->allocate(0, size, stream)), size);
  gpu.expect_usable(stream, block);
  return block;
}

Range Rig::allocate_busy(std::size_t size, StreamHandle stream) {
  const Range block = allocate(size, stream);
  gpu.launch(stream, block);
  return block;
}

void Rig::use_on(StreamHandle stream, Range block) {
  gpu.launch(stream, block);
  must(allocator_->record_stream(block.begin, 0, stream));
}

void Rig::make_holes(int count, std::size_t size) {
  std::vector<Range> holes;
  for (int i = 0; i < count; ++i) {
    holes.push_back(allocate_busy(size));
    allocate(kGranule);
  }
  for (const Range hole : holes) free(hole);
}

}  // namespace darn::testing

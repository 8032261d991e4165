// Eight threads on sixteen streams churn near the memory limit. Kernels stamp and verify every word of every
// block while the host runs ahead.
//
//   soak SECONDS LIMIT_MIB [--sanitized]
//
// With overflow in DARN_CONFIG, some blocks must also have gone to the host, and its pages must come back.
//
// A sanitizer is slow and keeps memory of its own, so under one only the words and darn's own memory count.

#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <darn/darn.hpp>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Word = unsigned long long;
constexpr int kThreads = 8;
const darn::Device kGpu(0);

__device__ Word wrong_words;
std::atomic<Word> blocks_made, refusals;

__global__ void stamp(Word* words, size_t count, Word seal) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    words[i] = seal + i;
}

__global__ void verify(const Word* words, size_t count, Word seal) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    if (words[i] != seal + i) atomicAdd(&wrong_words, 1);
  }
}

void must(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

struct Block {
  Word* words = nullptr;
  size_t count = 0;
  Word seal = 0;
  int owner = 0;
};

// Its first stream makes each of the three kinds of promise in turn, from thread to thread.
class Worker {
 public:
  Worker(int index, size_t largest) : random_(index), largest_(largest), promise_(index % 3) {
    for (cudaStream_t& stream : streams_) must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    must(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
    if (promise_ != 0)
      kGpu.vouch_stream(streams_[0], promise_ == 1 ? DARN_VOUCH_ALIVE : DARN_VOUCH_USES_RECORDED);
    kGpu.vouch_stream(streams_[1], DARN_VOUCH_ALIVE);
  }

  void run(Clock::time_point end) {
    while (Clock::now() < end) {
      Block& block = blocks_[random_() % std::size(blocks_)];
      retire(block);
      make(block);
      if (random_() % 4000 == 0) kGpu.trim();
    }
    for (Block& block : blocks_) retire(block);
    for (cudaStream_t stream : streams_) {
      kGpu.retire_stream(stream);
      must(cudaStreamDestroy(stream));
    }
    must(cudaEventDestroy(event_));
  }

 private:
  void order(int waiter, int awaited) {
    must(cudaEventRecord(event_, streams_[awaited]));
    must(cudaStreamWaitEvent(streams_[waiter], event_));
  }

  void make(Block& block) {
    block = {.count = 1 + random_() % (largest_ >> (random_() % 2 == 0 ? 3 : 3 + random_() % 12)),
             .seal = ++blocks_made << 32,
             .owner = static_cast<int>(random_() % 2)};
    try {
      block.words = static_cast<Word*>(kGpu.allocate(block.count * sizeof(Word), streams_[block.owner]));
    } catch (const darn::OutOfMemory&) {
      ++refusals;
      return;
    }
    stamp<<<64, 256, 0, streams_[block.owner]>>>(block.words, block.count, block.seal);
  }

  // On its own stream; on the other, recorded; or on the other, which the owner waits for only after the
  // free.
  void retire(const Block& block) {
    if (block.words == nullptr) return;
    const int reader = random_() % 3 == 0 ? 1 - block.owner : block.owner;
    const bool foreign = reader != block.owner;
    const bool recorded = (promise_ == 2 && block.owner == 0) || random_() % 2 == 0;
    if (foreign) order(reader, block.owner);
    verify<<<64, 256, 0, streams_[reader]>>>(block.words, block.count, block.seal);
    must(cudaGetLastError());
    if (foreign && recorded) kGpu.record_stream(block.words, streams_[reader]);
    darn::free(block.words);
    if (foreign && !recorded) order(block.owner, reader);
  }

  std::mt19937_64 random_;
  const size_t largest_;
  const int promise_;
  cudaStream_t streams_[2] = {};
  cudaEvent_t event_ = nullptr;
  Block blocks_[32];
};

struct Resources {
  long device_mib;
  long descriptors;
  long resident_mib;
};

// Also prints what they refer to, which tells the driver's from darn's.
long count_descriptors() {
  std::map<std::string, long> by_target;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    ++by_target[std::filesystem::read_symlink(entry)];
  long all = 0;
  for (const auto& [target, count] : by_target) {
    std::printf("  %ld open on %s\n", count, target.c_str());
    all += count;
  }
  return all;
}

// The blocks of all workers come to about the limit, on average.
Resources churn(double seconds, size_t limit) {
  const auto end = Clock::now() + std::chrono::milliseconds(static_cast<long>(1000 * seconds));
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < kThreads; ++i) threads.emplace_back([=] { Worker(i, limit / 80).run(end); });
  }
  must(cudaDeviceSynchronize());
  kGpu.trim();
  size_t free = 0, total = 0;
  must(cudaMemGetInfo(&free, &total));
  malloc_trim(0);
  long mapped = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  const Resources held{static_cast<long>((total - free) >> 20), count_descriptors(),
                       resident * getpagesize() >> 20};
  std::printf("after %g s: %ld MiB on the device, %ld descriptors, %ld MiB resident\n", seconds,
              held.device_mib, held.descriptors, held.resident_mib);
  return held;
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 3) return std::puts("usage: soak SECONDS LIMIT_MIB [--sanitized]"), 2;
  const bool sanitized = count > 3;
  const double seconds = std::stod(arguments[1]);
  const size_t limit = std::stoull(arguments[2]) << 20;
  kGpu.set_limit(limit);
  // The driver keeps what it takes for streams and kernels, and the descriptors of NVML, which the first
  // out-of-memory message loads.
  if (void* block = nullptr; darn_allocate(0, 2 * limit, nullptr, &block) != DARN_OUT_OF_MEMORY)
    return std::puts("FAILED: a request beyond the limit was not refused"), 1;
  const Resources before = churn(seconds / 30, limit);
  const Resources after = churn(seconds, limit);

  Word wrong = 0;
  must(cudaMemcpyFromSymbol(&wrong, wrong_words, sizeof wrong));
  const darn::Stats stats = kGpu.stats();
  std::printf("%llu blocks, %llu refused, %ld stitches, %ld hand-overs, %ld recoveries, %llu wrong words\n",
              blocks_made.load(), refusals.load(), stats.stitches, stats.hand_overs, stats.recoveries, wrong);
  const bool may_overflow = darn::settings().at("overflow") != "0";
  if (may_overflow) std::printf("at most %ld MiB overflowed\n", stats.overflow_bytes.peak >> 20);
  const bool exercised = stats.stitches > 0 && may_overflow == (stats.overflow_bytes.peak > 0) &&
                         (sanitized || (stats.recoveries > 0 && refusals > 0));
  const bool level = after.device_mib <= before.device_mib + 8 && after.descriptors == before.descriptors &&
                     after.resident_mib <= before.resident_mib + 32;
  const bool returned =
      stats.reserved_bytes.all.current + stats.overflow_bytes.current == 0 && (sanitized || level);
  if (!exercised) std::puts("FAILED: the run did not reach the limit");
  if (!returned) std::puts("FAILED: memory or descriptors did not come back");
  return wrong == 0 && exercised && returned ? 0 : 1;
}

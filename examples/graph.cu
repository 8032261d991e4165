// Captures a graph that allocates a temporary, and replays it after the heap has been trimmed.
#include <cstdio>
#include <darn/buffer.hpp>
#include <darn/scopes.hpp>

constexpr int kCount = 1 << 20;

__global__ void add_one(int* to, const int* from) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  to[i] = from[i] + 1;
}

int count_by_replaying(darn::Device gpu, cudaStream_t stream) {
  const darn::Scope vouched = darn::vouch(gpu, stream);
  const darn::Buffer counters(gpu, kCount * sizeof(int), stream);
  cudaMemsetAsync(counters.data(), 0, counters.size(), stream);

  const darn::Pool pool(gpu);  // outlives the graph
  cudaGraph_t graph = nullptr;
  {
    const darn::Scope capture = pool.capture(stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    const darn::Buffer temporary(gpu, counters.size(), stream);
    add_one<<<kCount / 256, 256, 0, stream>>>(temporary.data<int>(), counters.data<int>());
    add_one<<<kCount / 256, 256, 0, stream>>>(counters.data<int>(), temporary.data<int>());
    cudaStreamEndCapture(stream, &graph);
  }
  gpu.trim();

  cudaGraphExec_t replay = nullptr;
  cudaGraphInstantiate(&replay, graph);
  for (int i = 0; i < 10; ++i) cudaGraphLaunch(replay, stream);
  int last = 0;
  gpu.copy(&last, counters.data<int>() + kCount - 1, sizeof last, stream);
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);
  return last;
}

int main() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  const int count = count_by_replaying(darn::Device(0), stream);
  cudaStreamDestroy(stream);
  std::printf("ten replays counted to %d\n", count);
  return count == 20 ? 0 : 1;
}

// A profiler in a few lines: NVTX loads it by NVTX_INJECTION64_PATH, and it prints each range.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

namespace {

const char* create_domain(const char* name) { return name; }
int push(const char* domain, const nvtxEventAttributes_t* range) {
  return std::fprintf(stderr, "<%s: %s", domain, range->message.ascii);
}
int pop(const char* /*domain*/) { return std::fprintf(stderr, ">"); }

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX's name
extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t exports) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(exports(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}

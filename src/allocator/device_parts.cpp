#include "allocator/device_parts.hpp"

namespace darn::core {

DeviceParts::DeviceParts(std::unique_ptr<DriverDevice> device, int device_ordinal, std::size_t total_bytes,
                         Settings device_settings, Shared& process)
    : driver(std::move(device)),
      ordinal(device_ordinal),
      name(driver->name()),
      settings(std::move(device_settings)),
      timeline(*driver, settings.hand_over),
      events(ordinal),
      lock{process.gate, events, settings.check},
      budget(*driver, total_bytes),
      exporter(*driver),
      page_store(*driver, meter, [this](std::span<const PageHandle> pages) { exporter.withdraw(pages); }),
      importer(process.gate, timeline, settings.import_patience),
      arenas(ordinal, timeline),
      checker(settings.check ? std::make_unique<Checker>(timeline, settings.check_quarantine) : nullptr),
      warm(lock, arenas, process.owners),
      graphs(arenas, timeline),
      hand_over(timeline, arenas, settings.hand_over_allowance),
      ledger(lock, arenas, process.owners, warm, graphs, timeline, checker.get()),
      pools(lock),
      exports(lock, pools, ledger, exporter, page_store),
      memories(lock, pools, warm, {arenas, timeline, budget, meter}, page_store, settings),
      overflow(lock, pools, warm, {arenas, timeline, budget, meter}, *driver, settings),
      router(lock, pools, ledger, warm, graphs, timeline, process.tags, process.scopes),
      reclaimer(lock, pools, router, ledger, warm, graphs, timeline, budget, page_store, importer,
                checker.get()),
      waits(ledger, reclaimer, hand_over, timeline, checker.get(), settings),
      sleeper(lock, pools, reclaimer, exporter, warm, graphs, budget, timeline) {}

// The overflow pool goes first, because its views may map pages of the default pool.
DeviceParts::~DeviceParts() {
  for (const bool on_host : {true, false}) {
    const Call call(lock);
    ledger.forget_everything();
    for (auto& [key, pool] : pools.all()) {
      if (is_overflow(pool.id) == on_host) pool.detach_memories(call);
    }
  }
}

}  // namespace darn::core

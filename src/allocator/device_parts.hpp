#pragma once

#include <memory>
#include <string>

#include "allocator/exports.hpp"
#include "allocator/free_waits.hpp"
#include "allocator/memory_chooser.hpp"
#include "allocator/overflow.hpp"
#include "allocator/sleeper.hpp"

namespace darn::core {

// What all devices of a process share.
struct Shared {
  ArenasByAddress owners;
  Gate gate;
  Scopes scopes;
  Tags tags{scopes};
};

// The parts of one device, each with one job. A part gets references only to parts that are declared before
// it here, so there are no cycles between them. docs/design.md has a picture.
struct DeviceParts {
  DeviceParts(std::unique_ptr<DriverDevice> device, int device_ordinal, std::size_t total_bytes,
              Settings device_settings, Shared& process);
  ~DeviceParts();  // the device must be idle
  DeviceParts(const DeviceParts&) = delete;
  DeviceParts& operator=(const DeviceParts&) = delete;

  const std::unique_ptr<DriverDevice> driver;
  const int ordinal;
  const std::string name;
  const Settings settings;

  Timeline timeline;
  Events events;
  DeviceLock lock;
  Budget budget;
  DriverMeter meter;
  Exporter exporter;
  PageStore page_store;
  Importer importer;
  ArenaStore arenas;
  const std::unique_ptr<Checker> checker;  // null unless checking

  WarmPath warm;
  LiveGraphs graphs;
  HandOver hand_over;
  BlockLedger ledger;
  PoolTable pools;
  Exports exports;
  MemoryChooser memories;
  Overflow overflow;
  Router router;
  Reclaimer reclaimer;
  FreeWaits waits;
  Sleeper sleeper;

  struct Peaks {
    std::int64_t live = 0;
    std::int64_t reserved = 0;
    std::int64_t overflow = 0;
  };
  Peaks earlier_peaks DARN_DEVICE_STATE;  // the highest that a reset has discarded
};

}  // namespace darn::core

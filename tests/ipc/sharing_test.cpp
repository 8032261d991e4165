#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "driver/host/host_driver.hpp"
#include "support/rig.hpp"

namespace darn::testing {
namespace {

using namespace std::chrono_literals;

char& byte_at(Address address) { return *static_cast<char*>(to_pointer(address)); }
std::string handle_of(const darn_shared_block& shared) {
  return {shared.handle, shared.handle + shared.handle_size};
}

// Two allocators that share nothing but the socket and the files that cross it.
class Sharing : public ::testing::Test {
 protected:
  static Settings hasty() {
    Settings settings;
    settings.import_patience = 2s;
    return settings;
  }

  Address allocate(std::size_t size) { return must(exporter_->allocate(0, size, kMain)); }
  DeviceAllocator& importer() { return *must(importer_.device(0)); }

  std::optional<Allocator> exporter_{std::in_place, make_host_driver(kGiB), Settings{}};
  Allocator importer_{make_host_driver(kGiB), hasty()};
};

TEST_F(Sharing, AStitchedBlockOfManyPagesIsSeenWholeAndWritesGoBothWays) {
  allocate(kMiB);
  std::vector<Address> holes;
  for (int i = 0; i < 100; ++i) {
    holes.push_back(allocate(4 * kMiB));
    allocate(kGranule);
  }
  for (const Address hole : holes) must(exporter_->free(hole));
  constexpr std::size_t kSize = 190 * kMiB;
  const Address block = allocate(kSize);
  ASSERT_TRUE(must(exporter_->find_block(block)).stitched);
  for (std::size_t at = 0; at < kSize; at += kMiB) byte_at(block + at) = static_cast<char>(at / kMiB);

  const darn_shared_block shared = must(exporter_->export_block(block));
  const Address imported = must(importer().importer.import(handle_of(shared))) + shared.offset;
  for (std::size_t at = 0; at < kSize; at += kMiB)
    ASSERT_EQ(byte_at(imported + at), static_cast<char>(at / kMiB));
  byte_at(imported + kSize - 1) = 'x';
  EXPECT_EQ(byte_at(block + kSize - 1), 'x');
}

TEST_F(Sharing, SmallBlocksOfOnePageShareOneCountedImport) {
  std::vector<Address> bases;
  bases.reserve(1500);
  for (int i = 0; i < 1500; ++i)
    bases.push_back(
        must(importer().importer.import(handle_of(must(exporter_->export_block(allocate(kKiB)))))));
  EXPECT_THAT(bases, ::testing::Each(bases.front()));
  for (const Address base : bases) {
    byte_at(base) = 1;
    must(importer().importer.close(base));
  }
  EXPECT_THAT(importer().importer.close(bases.front()).message(),
              HasSubstr("not the base of an open import"));
}

TEST_F(Sharing, AnImportOutlivesItsExporterButANewOneIsRefused) {
  const Address block = allocate(kGranule);
  byte_at(block) = 'x';
  const std::string first = handle_of(must(exporter_->export_block(block)));
  const Address freed = allocate(kGranule);
  const std::string second = handle_of(must(exporter_->export_block(freed)));
  EXPECT_EQ(byte_at(must(importer().importer.import(first))), 'x');
  must(exporter_->free(freed));
  EXPECT_THAT(importer().importer.import(second).message(), HasSubstr("has freed that memory"));
  exporter_.reset();
  EXPECT_THAT(importer().importer.import(second).message(), HasSubstr("has exited"));
  EXPECT_TRUE(importer().importer.import(first).ok());
}

TEST_F(Sharing, AnExporterThatDoesNotAnswerIsAnErrorInTimeDespiteSignalsAndDelaysNoOtherImport) {
  const PagesHandle handle{must(make_secret()), must(make_secret())};
  const Doors deaf = must(Doors::open(handle.exporter));
  const auto earlier_handler = std::signal(SIGUSR1, [](int /*signal*/) {});
  std::atomic<bool> waiting{true};
  std::thread waiter([&] {
    EXPECT_THAT(importer().importer.import(handle.encode()).message(), HasSubstr("does not answer"));
    waiting = false;
  });
  std::this_thread::sleep_for(100ms);
  must(importer().importer.import(handle_of(must(exporter_->export_block(allocate(kKiB))))));
  EXPECT_TRUE(waiting);
  for (int i = 0; i < 200 && waiting; ++i) {
    pthread_kill(waiter.native_handle(), SIGUSR1);
    std::this_thread::sleep_for(50ms);
  }
  EXPECT_FALSE(waiting);
  waiter.join();
  std::signal(SIGUSR1, earlier_handler);
}

TEST_F(Sharing, ThreadsThatImportOneHandleAtOnceShareOneMapping) {
  const std::string handle = handle_of(must(exporter_->export_block(allocate(64 * kMiB))));
  std::array<Address, 4> bases{};
  {
    std::vector<std::jthread> threads;
    threads.reserve(bases.size());
    for (Address& base : bases)
      threads.emplace_back([&] { base = must(importer().importer.import(handle)); });
  }
  EXPECT_THAT(bases, ::testing::Each(bases.front()));
  for (const Address base : bases) must(importer().importer.close(base));
}

TEST_F(Sharing, ADamagedNewerOrInventedHandleIsRefused) {
  const std::string good = handle_of(must(exporter_->export_block(allocate(kKiB))));
  for (std::size_t i = 0; i < good.size(); ++i) {
    std::string flipped = good;
    flipped[i] = static_cast<char>(flipped[i] ^ 2);
    EXPECT_THAT(importer().importer.import(flipped).message(), HasSubstr(i == 5 ? "newer darn" : "damaged"));
    EXPECT_THAT(importer().importer.import(good.substr(0, i)).message(), HasSubstr("damaged"));
  }
  PagesHandle invented = must(PagesHandle::decode(good));
  invented.token = must(make_secret());
  EXPECT_FALSE(importer().importer.import(invented.encode()).ok());
}

TEST_F(Sharing, AnotherUserIsRefused) {
  if (geteuid() != 0) GTEST_SKIP() << "becoming another user needs root";
  const Secret name = must(make_secret());
  const Doors doors = must(Doors::open(name));
  const pid_t child = fork();
  if (child == 0) {
    constexpr uid_t kNobody = 65534;
    const bool refused = setuid(kNobody) == 0 &&
                         Channel::connect(name, 5s).message().find("only that user") != std::string::npos;
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  ASSERT_EQ(status, 0);
  EXPECT_THAT(Channel::accept(doors.await_caller(), 5s).message(), HasSubstr("user 65534"));
}

}  // namespace
}  // namespace darn::testing

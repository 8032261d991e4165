#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <filesystem>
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

bool is_mapped(Address address) { return msync(to_pointer(address), 1, MS_ASYNC) == 0; }

TEST_F(Sharing, AClosedImportIsKeptUntilTheExporterReleasesItsPages) {
  const Address block = allocate(8 * kMiB);
  const std::string handle = handle_of(must(exporter_->export_block(block)));
  const Address base = must(importer().importer.import(handle));
  const auto mapped = [this] { return host_calls(*importer().driver)->pages_mapped; };
  const auto first = mapped();
  must(importer().importer.close(base));
  must(importer().reclaimer.trim());

  must(exporter_->free(block));
  EXPECT_EQ(handle_of(must(exporter_->export_block(allocate(8 * kMiB)))), handle);
  EXPECT_EQ(must(importer().importer.import(handle)), base);
  EXPECT_EQ(mapped(), first);
  must(importer().importer.close(base));

  must(exporter_->free(block));
  EXPECT_TRUE(is_mapped(base));
  must(must(exporter_->device(0))->reclaimer.trim());
  EXPECT_FALSE(is_mapped(base));
}

TEST_F(Sharing, ACachedImportOfAFreedBlockIsRefused) {
  const Address block = allocate(8 * kMiB);
  const std::string handle = handle_of(must(exporter_->export_block(block)));
  must(importer().importer.close(must(importer().importer.import(handle))));
  must(exporter_->free(block));
  EXPECT_THAT(importer().importer.import(handle).message(), HasSubstr("has freed that memory"));
}

TEST_F(Sharing, AnImportThatWasOpenAtItsRecallGoesAtItsClose) {
  const Address block = allocate(8 * kMiB);
  const Address base = must(importer().importer.import(handle_of(must(exporter_->export_block(block)))));
  must(exporter_->free(block));
  must(must(exporter_->device(0))->reclaimer.trim());
  EXPECT_TRUE(is_mapped(base));
  must(importer().importer.close(base));
  EXPECT_FALSE(is_mapped(base));
}

TEST_F(Sharing, ATagSleepsOnceItsReceiverHasLetGo) {
  must(exporter_->begin_tag("weights"));
  const Address block = allocate(8 * kMiB);
  must(exporter_->end_tag());
  for (const char round : {'a', 'b'}) {
    byte_at(block) = round;
    const std::string handle = handle_of(must(exporter_->export_block(block)));
    EXPECT_THAT(exporter_->sleep("weights", true).message(), HasSubstr("is exported"));
    const Address base = must(importer().importer.import(handle));
    EXPECT_THAT(exporter_->sleep("weights", true).message(), HasSubstr("is exported"));
    EXPECT_EQ(byte_at(base), round);
    must(importer().importer.close(base));
    must(exporter_->sleep("weights", true));
    const HostCalls calls = *host_calls(*importer().driver);
    EXPECT_EQ(calls.pages_unmapped, calls.pages_mapped);
    must(exporter_->wake("weights"));
    EXPECT_FALSE(importer().importer.import(handle).ok());
  }
}

TEST_F(Sharing, ATagWaitsForOneImportOfEachBlockButNotForOneOfEachSending) {
  must(exporter_->begin_tag("weights"));
  const std::array blocks{allocate(kKiB), allocate(kKiB)};
  must(exporter_->end_tag());
  const std::string handle = handle_of(must(exporter_->export_block(blocks[0])));
  must(exporter_->export_block(blocks[1]));
  must(importer().importer.close(must(importer().importer.import(handle))));
  EXPECT_THAT(exporter_->sleep("weights", false).message(), HasSubstr("is exported"));

  const Address base = must(importer().importer.import(handle));
  must(exporter_->export_block(blocks[1]));
  must(importer().importer.close(base));
  must(exporter_->sleep("weights", false));
}

TEST_F(Sharing, AnImportThatWasClosedDuringACaptureGoesSoonAfterThat) {
  const Address block = allocate(8 * kMiB);
  const Address base = must(importer().importer.import(handle_of(must(exporter_->export_block(block)))));
  importer().router.announce_capture();
  must(importer().importer.close(base));
  must(exporter_->free(block));
  must(must(exporter_->device(0))->reclaimer.trim());
  EXPECT_TRUE(is_mapped(base));
  must(importer().timeline.end_capture());
  for (int i = 0; i < 6000 && is_mapped(base); ++i) std::this_thread::sleep_for(10ms);
  EXPECT_FALSE(is_mapped(base));
}

TEST_F(Sharing, AForkedChildDoesNotKeepAConnectionOpen) {
  const Secret name = must(make_secret());
  Doors doors;
  must(doors.open(name));
  std::optional<Channel> importers = must(Channel::connect(name, 5s));
  const Channel exporters = must(Channel::accept(doors.await_caller(), 5s));
  const pid_t child = fork();
  if (child == 0) _exit(pause());
  importers.reset();
  EXPECT_TRUE(exporters.await_message(20s));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

TEST_F(Sharing, AReceiverThatIsStuckDelaysOneTrimAndCatchesUpLater) {
  std::vector<Address> blocks;
  std::vector<Address> bases;
  for (int i = 0; i < 3; ++i) {
    const std::string handle =
        handle_of(must(exporter_->export_block(blocks.emplace_back(allocate(8 * kMiB)))));
    must(importer().importer.close(bases.emplace_back(must(importer().importer.import(handle)))));
  }
  const auto release = [&](std::size_t i) {
    must(exporter_->free(blocks[i]));
    must(must(exporter_->device(0))->reclaimer.trim());
  };
  importer_.gate().hold();
  release(0);
  release(1);
  EXPECT_TRUE(is_mapped(bases[0]));
  must(importer_.gate().resume());
  release(2);
  for (int i = 0; i < 6000 && std::ranges::any_of(bases, is_mapped); ++i) std::this_thread::sleep_for(10ms);
  EXPECT_TRUE(std::ranges::none_of(bases, is_mapped));
}

// darn 0.1 sends the token alone, and never says when it lets go.
TEST_F(Sharing, AnImporterOfTheFirstReleaseIsServedButKeepsATagAwake) {
  must(exporter_->begin_tag("weights"));
  const PagesHandle handle =
      must(PagesHandle::decode(handle_of(must(exporter_->export_block(allocate(kKiB))))));
  must(exporter_->end_tag());
  const Socket socket = must(open_socket());
  const SocketAddress address = SocketAddress::of(handle.exporter).front();
  ASSERT_EQ(connect(socket.get(), address.get(), address.size), 0);
  ASSERT_EQ(send(socket.get(), handle.token.data(), handle.token.size(), 0), 16);
  std::uint64_t total_bytes = 0;
  recv(socket.get(), &total_bytes, sizeof total_bytes, 0);
  EXPECT_EQ(total_bytes, kGranule);
  EXPECT_THAT(exporter_->sleep("weights", false).message(), HasSubstr("is exported"));
}

TEST_F(Sharing, AHandleThatNamesABlockBeyondItsPagesIsRefused) {
  PagesHandle forged = must(PagesHandle::decode(handle_of(must(exporter_->export_block(allocate(kKiB))))));
  for (const auto& [offset, size] :
       {std::pair{kGranule, kKiB}, {kKiB, kGranule}, {SIZE_MAX, 2}, {kGranule, 0}}) {
    forged.offset = offset;
    forged.size = size;
    const SegmentHandle bytes = forged.encode_as_drivers();
    EXPECT_THAT(importer().importer.import({bytes.data(), bytes.size()}).message(),
                HasSubstr("outside its pages"));
  }
}

TEST_F(Sharing, TheSocketsFileIsPrivateAndGoesWithItsExporter) {
  const PagesHandle handle =
      must(PagesHandle::decode(handle_of(must(exporter_->export_block(allocate(kKiB))))));
  const std::filesystem::path file = SocketAddress::of(handle.exporter).back().address.sun_path;
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(file).permissions(), perms::owner_read | perms::owner_write);
  exporter_.reset();
  EXPECT_FALSE(std::filesystem::exists(file));
}

TEST_F(Sharing, AnExporterThatDoesNotAnswerIsAnErrorInTimeDespiteSignalsAndDelaysNoOtherImport) {
  const PagesHandle handle{must(make_secret()), must(make_secret())};
  Doors deaf;
  must(deaf.open(handle.exporter));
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
  Doors doors;
  must(doors.open(name));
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

#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "support/rig.hpp"

namespace darn::testing {

// A random but correct program on several streams. It knows nothing of the allocator's bookkeeping: it checks
// blocks by their physical bytes, and the fake GPU checks them against unfinished work.
class Model {
 public:
  struct Options {
    Settings settings = impatient();
    FakeGpu::Options gpu{.capacity = kGiB};

    // Vouches that every use is recorded, though some are not. The allocator then hands memory over behind an
    // event on its owner alone, which is the rule that a drop-in must not use.
    bool vouch_falsely = false;
  };

  Model(std::uint64_t seed, const Options& options);

  // Stops at the first violation, and returns what it was.
  std::vector<std::string> run(int steps);

  darn_stats stats() { return rig_.stats(); }

 private:
  struct Lane {
    StreamHandle stream;
    bool allocates = true;
    bool vouched = true;
    bool records_all_uses = false;
    std::vector<StreamHandle> owes_waits;  // for streams that used blocks which it has since freed
  };

  struct Live {
    Range addresses;
    std::size_t lane;
    std::vector<Range> bytes;
    std::vector<StreamHandle> unrecorded_users;
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }
  std::size_t random_size();
  void step();
  void allocate();
  void free_block(std::size_t index);
  void use_elsewhere();
  void replace_stream();
  void check_statistics();
  void check_refusal(std::size_t size);
  void violation(const std::string& what) { violations_.push_back(what); }

  const Options options_;
  Rig rig_;
  std::mt19937_64 random_;
  std::vector<Lane> lanes_;
  std::size_t favourite_ = 0;
  std::vector<Live> live_;
  std::map<Address, Address> occupied_;  // physical ranges of live blocks
  std::size_t live_bytes_ = 0;
  std::size_t peak_live_bytes_ = 0;
  std::vector<std::string> violations_;
};

}  // namespace darn::testing

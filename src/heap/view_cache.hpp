#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/result.hpp"
#include "heap/page_table.hpp"
#include "heap/recipes.hpp"
#include "heap/space.hpp"
#include "heap/view.hpp"

namespace darn::core {

struct ViewLimits {
  std::size_t views = 2048;
  std::size_t mappings = 24576;  // a mapping takes about 128 bytes of device memory
};

// The views of one heap. The device lock guards it. `finished` is always the latest epoch up to which all
// work on the device is known to be done.
class ViewCache {
 public:
  ViewCache(Mapper& mapper, const PageTable& pages, ViewLimits limits)
      : mapper_(mapper), pages_(pages), limits_(limits) {}

  const Recipes& recipes() const { return recipes_; }
  bool has_idle_view() const;
  View* containing(Address address) const;

  // Three ways to a stitched block, cheapest first. The first two call no driver, and return null if they
  // find nothing. `born` dates a new recipe; see Note [Seniority].
  Block* take_known(Space& space, std::size_t size, Address top_end);
  Block* take_found(Space& space, std::size_t size, Address born);
  Result<Block*> take_new(Space& space, std::span<const Range> pieces, Address born);

  // How full the cache is; 1 at its limits.
  double load() const;

  // Over its limits, and a view has been added since the last eviction.
  bool needs_eviction() const { return grown_ && load() > 1; }

  // Unmaps unused views, least recently used first, until the load is at most `target`.
  Status evict(Epoch finished, double target);

  // For views that work may have used since their blocks were freed, as a graph's replay does.
  void redate(Epoch freed_in);

  Status grant_access_again();

  // For sleeping: the views stay, without their mappings. Both can be repeated after a failure.
  Status unmap_all();
  Status map_all();

  // Unmaps every view, used or not.
  void clear();

  // Unmaps every second address of the idle pages in `home`, so that they can be released.
  Status unmap_aliases(Range home);

 private:
  // The place in a view where run `index` ends and the next begins.
  struct Seam {
    View* view;
    std::size_t index;
  };

  static Range free_stretch(const Space& space, Seam seam);
  Block* take(Space& space, const Recipe& recipe);
  void forget_partial();
  Status unmap_slots(View& view, Range home);
  Status destroy(View& view);

  Mapper& mapper_;
  const PageTable& pages_;
  const ViewLimits limits_;
  std::vector<std::unique_ptr<View>> views_;
  std::multimap<Address, Seam> seams_;  // by the heap address at which the earlier run ends
  Recipes recipes_;
  std::size_t mappings_ = 0;
  std::uint64_t uses_ = 0;
  bool grown_ = false;
};

}  // namespace darn::core

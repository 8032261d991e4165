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

// Pages that have yet to be mapped, in a new view or at the end of a sleeve.
struct PlannedView {
  std::unique_ptr<View> view;  // null for an existing sleeve; its addresses count from 0
  std::vector<Page> pages;
};

// The views of one heap. `finished` is always the latest epoch up to which all work on the device is known to
// be done.
class ViewCache {
 public:
  ViewCache(const PageTable& pages, ViewLimits limits) : pages_(pages), limits_(limits) {}

  const Recipes& recipes() const { return recipes_; }
  std::size_t count() const { return views_.size(); }
  std::size_t bytes() const { return bytes_; }
  std::size_t mappings_in_use() const;  // by blocks
  bool has_idle_view() const;
  View* containing(Address address) const;
  std::vector<View*> used_after(Epoch finished) const;

  // These take a stitched block from an existing view, with no driver call, or return null. take_known()
  // looks up a recipe for this size. take_found() is slower: it searches the views' seams for a free window,
  // and adds a recipe with the given `born`; see Note [Seniority].
  Block* take_known(Space& space, std::size_t size, Address top_end);
  Block* take_found(Space& space, std::size_t size, Address born);

  // These make a new view, and the caller maps the pages between the two calls. take_new() takes `pieces` out
  // of `space` and returns the block, whose address is still an offset in the view. add() caches the view and
  // gives the block its address.
  Block* take_new(Space& space, std::span<const Range> pieces, PlannedView& planned) const;
  void add(PlannedView planned, Address base, Block& block, Address born);

  // Moves a taken block to `offset` in a view that the caller has mapped at `base`, and that serves no other
  // block. The block keeps its memory, whichever pages the view maps. Returns the block that replaces it.
  Block* add_for_one(Space& space, Block* block, PlannedView planned, Address base, std::size_t offset,
                     Epoch now);

  // Records pages that the caller has mapped at the end of a sleeve.
  void lengthen(View& sleeve, std::span<const Page> pages);

  // How full the cache is; 1 at its limits.
  double load() const;

  // Over its limits, and a view has been added since the last eviction.
  bool needs_eviction() const { return added_mappings_ > 0 && load() > 1; }

  // These move unused views to `disposal`, least recently used first. evict_some() stops once it has a few
  // dozen mappings and twice as many as the newest view, or once the cache is 1/8 below its limits.
  void evict_some(Epoch finished, Disposal& disposal);
  void evict_all(Epoch finished, Disposal& disposal) { evict(finished, 0, SIZE_MAX, disposal); }
  void evict_partial(Epoch finished, Disposal& disposal);

  // For views that work may have used since their blocks were freed, as a graph's replay does.
  void redate(Epoch freed_in);

  Status grant_access_again(DriverDevice& device) const;

  // For sleeping: the views stay, without their mappings. Both can be repeated after a failure.
  Status unmap_all(PageStore& store);
  Status map_all(PageStore& store);

  // Moves every view to `disposal`, used or not.
  void clear(Disposal& disposal);

  // Moves every second mapping of the idle pages in `home` to `disposal`, so that the pages can be released.
  void remove_aliases(Range home, Disposal& disposal);

 private:
  // The place in a view where run `index` ends and the next begins.
  struct Seam {
    View* view;
    std::size_t index;
  };

  static Range free_stretch(const Space& space, Seam seam);
  Block* take(Space& space, const Recipe& recipe);
  void evict(Epoch finished, double target_load, std::size_t enough_mappings, Disposal& disposal);
  void forget_partial();
  void remove_slots(View& view, Range home, Disposal& disposal);
  void remove(View& view, Disposal& disposal);

  const PageTable& pages_;
  const ViewLimits limits_;
  std::vector<std::unique_ptr<View>> views_;
  std::map<Address, View*> by_address_;
  std::multimap<Address, Seam> seams_;  // by the heap address at which the earlier run ends
  Recipes recipes_;
  std::size_t bytes_ = 0;
  std::size_t mappings_ = 0;
  std::uint64_t uses_ = 0;
  std::size_t added_mappings_ = 0;  // by the newest view, or 0 after an eviction
};

}  // namespace darn::core

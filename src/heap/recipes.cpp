#include "heap/recipes.hpp"

#include <algorithm>

namespace darn::core {
namespace {

// A forgotten recipe is usually found again by searching the views, so these bounds seldom cost a stitch.
constexpr std::size_t kMostRecipes = 16384;
constexpr std::size_t kMostPerSize = 512;

}  // namespace

const Recipe* Recipes::find(const Space& space, std::size_t size, Address top_end) const {
  const auto entry = by_size_.find(size);
  if (entry == by_size_.end()) return nullptr;
  for (const Recipe& recipe : entry->second) {
    if (recipe.born < top_end &&
        std::ranges::all_of(recipe.pieces, [&](Range r) { return space.is_in_large_hole(r); })) {
      return &recipe;
    }
  }
  return nullptr;
}

const Recipe& Recipes::add(View& view, Range window, Address born) {
  if (count_ == kMostRecipes) {
    by_size_.clear();
    recount();
  }
  Recipe recipe{.view = &view, .address = window.begin, .pieces = view.homes_of(window), .born = born};
  std::ranges::sort(recipe.pieces);

  std::vector<Recipe>& recipes = by_size_[window.size()];
  if (recipes.size() == kMostPerSize) {
    recipes.erase(recipes.begin());
    --count_;
  }
  ++count_;
  note_birth(window.size(), born);
  return recipes.emplace_back(std::move(recipe));
}

void Recipes::drop_partial() {
  for (auto& [size, recipes] : by_size_)
    std::erase_if(recipes, [](const Recipe& recipe) { return recipe.view->partial; });
  std::erase_if(by_size_, [](const auto& entry) { return entry.second.empty(); });
  recount();
}

void Recipes::recount() {
  for (std::atomic<Address>& oldest : oldest_) oldest.store(0, std::memory_order_relaxed);
  count_ = 0;
  for (const auto& [size, recipes] : by_size_) {
    count_ += recipes.size();
    for (const Recipe& recipe : recipes) note_birth(size, recipe.born);
  }
}

void Recipes::note_birth(std::size_t size, Address born) {
  std::atomic<Address>& oldest = oldest_[bucket(size)];
  oldest.store(std::max(oldest.load(std::memory_order_relaxed), ~born), std::memory_order_relaxed);
}

}  // namespace darn::core

// Decides when a call is recursion that an ancestor can absorb.
#pragma once

#include <algorithm>

#include "tree.h"

namespace hotstep {

// The ancestor that a call of `callee` under `parent` folds into, or null.
//
// A function that merely appears twice, like a decorator's wrapper, must not fold: its second
// callee would be credited to its first caller. So a cycle folds once it has gone round twice,
// unless the function keeps coming back or the tree is `crowded`. A fold never crosses an operator,
// a label, another module or phase, or code nearer to the user, since those own the time below them.
inline Node* fold_target(Node* parent, const Symbol* callee, bool crowded) {
  constexpr size_t kReach = 256;
  constexpr long kReturnsThatFold = 6;
  std::vector<Node*> path;  // innermost first
  int32_t module = -1;
  size_t in_module = kReach;
  for (Node* node = parent; node && path.size() < kReach; node = node->parent) {
    if (node->phase != parent->phase) break;
    if (node->kind == Kind::kModule) {
      if (module >= 0 && module != node->detail) break;
      module = node->detail;
      in_module = path.size();
    } else if (node->kind == Kind::kPython || node->kind == Kind::kBuiltin) {
      path.push_back(node);
    } else {
      break;
    }
  }
  // What lies above the topmost node of this module belongs to another, or to none.
  path.resize(std::min(path.size(), in_module));

  auto is = [](const Symbol* symbol) { return [=](Node* n) { return n->symbol == symbol; }; };
  auto target = std::find_if(path.begin(), path.end(), is(callee));
  if (target == path.end()) return nullptr;
  if (std::any_of(path.begin(), target, [&](Node* n) { return n->symbol->author > callee->author; }))
    return nullptr;
  bool went_round_twice = std::all_of(path.begin(), target + 1, [&](Node* n) {
    return std::any_of(target + 1, path.end(), is(n->symbol));
  });
  bool keeps_returning = std::count_if(target, path.end(), is(callee)) >= kReturnsThatFold;
  return went_round_twice || keeps_returning || crowded ? *target : nullptr;
}

}  // namespace hotstep

// Adds nodes to the tree, within its limit.
#pragma once

#include "track.h"

namespace hotstep {

// The innermost phase wins, so a closure's forward pass inside an optimizer is forward. But a
// module that transforms data or is recomputed belongs to the phase around it.
inline Phase phase_under(const Node* parent, Kind kind, Role role) {
  if (kind == Kind::kCompile) return kOtherPhase;
  Phase outer = parent ? parent->phase : kOtherPhase;
  if (outer == kDataPhase || outer == kBackwardPhase) return outer;
  if (kind == Kind::kModule) return kForwardPhase;
  if (kind == Kind::kBackward || role == Role::kBackward) return kBackwardPhase;
  if (role == Role::kData) return kDataPhase;
  if (role == Role::kOptimizerStep || role == Role::kOptimizerOther) return kOptimizerPhase;
  return outer;
}

inline bool is_function(Kind kind) { return kind == Kind::kPython || kind == Kind::kBuiltin; }

// A library's set-up can call one function from hundreds of lines, and fill the tree before the
// model has run. Such calls come to share a node, where that moves no time from one line to another.
inline bool shares_sibling(const Track& track, const Node& caller, const Symbol& callee) {
  constexpr uint32_t kGrowthWithoutOperators = 10'000;
  if (track.nodes_since_operator < kGrowthWithoutOperators || caller.kind != Kind::kPython) return false;
  Author author = caller.symbol->author;
  bool keeps_lines = author == Author::kLibrary || callee.author != Author::kLibrary;
  return author != Author::kUser && keeps_lines && (callee.role <= Role::kMethod || callee.role == Role::kSetUp);
}

struct Placement {
  Node* parent;
  Kind kind;
  Site site;
  Phase phase;
  Track::Description description;
};

template <typename Key>
Node* place(Track& track, const Placement& at, Key key, const void* stored_key) {
  if (Node* node = track.children.find(at.parent, key, at.site.key)) return node;
  Session& session = track.session;
  Symbol* symbol = at.description.symbol;
  bool may_fold = at.kind == Kind::kPython && at.phase == at.parent->phase;
  bool crowded = session.nodes.size() > kNodeLimit / 4;
  Node* fold = may_fold ? fold_target(at.parent, symbol, crowded) : nullptr;
  if (may_fold && !fold && at.site.frame && shares_sibling(track, *at.parent, *symbol)) {
    Node* shared = place(track, {at.parent, at.kind, {0}, at.phase, at.description}, key, stored_key);
    fold = shared->fold ? shared->fold : shared;
  }
  track.nodes_since_operator = at.kind == Kind::kOperator ? 0 : track.nodes_since_operator + 1;
  if (track.running.size() <= symbol->id) track.running.resize(symbol->id + 1);

  std::lock_guard lock(session.mutex);
  Node* added = session.nodes.add([&](Node& node) {
    node.key = stored_key;
    node.site = at.site.key;
    node.symbol = symbol;
    node.kind = at.kind;
    node.phase = at.phase;
    node.role = symbol->role;
    node.parent = at.parent;
    node.fold = fold;
    node.running = is_function(at.kind) ? &track.running[symbol->id] : nullptr;
    node.offset = at.site.frame ? hotstep_frame_offset(at.site.frame) : at.site.line;
    node.detail = at.description.detail;
  });
  track.children.insert(added, key);
  return added;
}

inline Node* place(Track& track, const Placement& at) {
  const Symbol& symbol = *at.description.symbol;
  if (symbol.address) return place(track, at, ByAddress{symbol.address, at.kind}, symbol.address);
  return place(track, at, ByName{symbol.name.c_str(), at.kind}, symbol.name.c_str());
}

// In a full tree a new call keeps its name and phase, and loses its place.
inline Node* Track::add(Node* parent, Kind kind, Site site, Description description) {
  Phase phase = phase_under(parent, kind, description.symbol->role);
  if (!parent || session.nodes.size() < kNodeLimit)
    return place(*this, {parent, kind, site, phase, description});
  Symbol* heading = session.named(Kind::kGroup, "(beyond the node limit)");
  Node* overflow = place(*this, {root, Kind::kGroup, {phase}, phase, {heading}});
  if (kind == Kind::kModule) return overflow;
  return place(*this, {overflow, kind, {0}, phase, {description.symbol}});
}

}  // namespace hotstep

// What an operator or a label does to a track. These usually run without the GIL.
#pragma once

#include "bridge.h"
#include "python_hooks.h"

namespace hotstep {

inline const TorchHalf* g_torch = nullptr;

// Autograd nodes that have appeared since the last look were made by the innermost operator.
[[gnu::noinline]] inline void note_graph_nodes(Track& track, int64_t next_sequence) {
  Entry* maker = track.top;
  // A custom function makes its node before its Python `forward` starts.
  for (Entry* entry = maker; entry != track.entries.data(); entry--) {
    if (!(entry->flags & kIsOperator)) continue;
    if (entry->flags & kMayMakeGraph) maker = entry;
    break;
  }
  // What no watched operator made, such as the nodes that compilation traces, has no origin.
  track.origins.assign(maker->flags & kMayMakeGraph ? *maker->own : *track.root, next_sequence);
  if (track.other_before_graph < 0 && maker->node->phase != kBackwardPhase) {
    track.other_before_graph = track.clocks.spent[kOtherPhase];
    track.overhead_before_graph = track.clocks.overhead[kOtherPhase];
  }
}

inline Node* origin_of(Track& track, const Operator& backward) {
  // AccumulateGrad has no number. It runs as soon as its gradient is complete.
  if (backward.sequence < 0) return track.last_origin;
  uint32_t maker = kNoNode;
  if (track.origins.thread == backward.thread) {
    maker = track.origins.maker_of(backward.sequence);
  } else {
    std::lock_guard lock(track.session.mutex);
    for (auto& other : track.session.tracks)
      if (other->origins.thread == backward.thread) maker = other->origins.maker_of(backward.sequence);
  }
  Node* node = maker == kNoNode ? nullptr : &track.session.nodes[maker];
  return track.last_origin = node && node->kind != Kind::kThread ? node : nullptr;
}

// Another profiler has the Python hook, so the frames on the stack may be gone.
[[gnu::noinline]] inline void lose_frames(Track& track) {
  track.session.lost_hook = true;
  unwind(track);
}

// Descends through the scripted functions around an operator, and gives the innermost's line.
[[gnu::noinline]] inline Node* descend_script(Track& track, Site& site) {
  Track::Pause pause(track);
  const ScriptFrame* frames;
  size_t count = g_torch->script_frames(&frames);
  Node* node = track.top->node;
  for (const ScriptFrame* frame = frames; frame != frames + count; frame++) {
    node = track.find_or_add(node, ByName{frame->function, Kind::kScript}, site.with(hash_text(frame->file)), [&] {
      return Track::Description{track.session.named(Kind::kScript, frame->function, frame->file)};
    });
    site = {static_cast<uint64_t>(frame->line), nullptr, frame->line};
  }
  return node;
}

[[gnu::noinline]] inline Node* unusual_operator(Track& track, const Operator& op) {
  Session& session = track.session;
  Site site = track.site();
  Node *parent = track.top->node, **guess = track.top->guess;
  bool in_script = track.top->flags & kIsScript && op.scope != Scope::kBackward;
  if (in_script) guess = &(parent = descend_script(track, site))->first;

  Kind kind = op.scope == Scope::kBackward ? Kind::kBackward : Kind::kOperator;
  Node* origin = kind == Kind::kBackward ? origin_of(track, op) : nullptr;
  if (origin) site = site.with(origin->id);
  // Shapes that never repeat must not use up the nodes.
  const char* inputs = kind == Kind::kOperator ? op.inputs : nullptr;
  ByName key{op.name, kind};
  if (inputs) {
    Site shaped = site.with(hash_text(inputs));
    if (session.nodes.size() < kNodeLimit / 2 || track.children.find(parent, key, shaped.key))
      site = shaped;
    else
      inputs = nullptr, session.dropped_inputs = true;
  }
  return track.child(parent, in_script ? guess : track.top->guess, key, site, [&] {
    int32_t detail = origin ? origin->id : inputs ? session.input_id(inputs) : -1;
    return Track::Description{session.named(kind, op.name), detail};
  });
}

inline void operator_starts(const Operator& op) {
  with_track([&](Track& track) __attribute__((always_inline)) {
    if (!(track.top->flags & kIsOperator) && !hook_is_ours()) [[unlikely]] {
      if (track.knows_frames) lose_frames(track);
      reclaim_hook_soon();
    }
    if (track.top->flags & kMutes) [[unlikely]]
      return;
    track.charge(track.now());

    uint32_t flags = kIsOperator;
    if (op.sequence >= 0 && op.scope == Scope::kOperator) {
      flags |= kMayMakeGraph;
      if (track.origins.thread.load(std::memory_order_relaxed) != op.thread) [[unlikely]]
        track.origins.restart(op.thread, op.sequence);
      if (op.sequence > track.origins.next()) note_graph_nodes(track, op.sequence);
    }
    Node* node;
    if (op.scope == Scope::kOperator && !op.inputs && !(track.top->flags & kIsScript)) [[likely]] {
      node = named_callee(track, Kind::kOperator, op.name);
    } else {
      node = unusual_operator(track, op);
      if (op.scope == Scope::kScript) {
        flags |= kIsScript | kMayMakeGraph;
        if (!track.origins.thread) track.origins.restart(op.thread, g_torch->next_sequence());
      }
    }
    track.operators++;
    track.count(*node);
    if (op.scope != Scope::kAsync) track.push(node, node, op.identity, flags);
  });
}

// An operator that ends under other calls is a range that some Python code opened.
[[gnu::noinline]] inline void end_out_of_order(Track& track, const void* identity) {
  if (track.top->flags & kMutes) return;
  Entry* entry = track.top;
  bool under_frame = false;
  for (; entry != track.entries.data() && entry->identity != identity; entry--)
    under_frame |= entry->flags & kIsFrame;
  if (entry->identity != identity) return;
  if (under_frame) {
    entry->flags |= kHasEnded;
    entry->identity = nullptr;
    return;
  }
  track.charge(track.now());
  while (track.top >= entry) track.pop();
}

inline void operator_ends(const void* identity) {
  with_track([&](Track& track) {
    if (track.top->identity != identity) [[unlikely]]
      return end_out_of_order(track, identity);
    track.charge(track.now());
    if (track.top->flags & kMayMakeGraph) {
      int64_t next = g_torch->next_sequence();
      if (next > track.origins.next()) note_graph_nodes(track, next);
    }
    track.pop();
  });
}

inline void charge_unless_hidden(Track& track) {
  if (track.knows_frames && !hook_is_ours()) lose_frames(track);
  if (!track.hidden) track.charge(track.now());
}

inline LabelToken label_opens(const char* name) {
  LabelToken token{};
  with_track([&](Track& track) {
    charge_unless_hidden(track);
    Track::Pause pause(track);
    if (uint64_t number = open_label(track, name)) token = {&track, number};
  });
  return token;
}

inline void label_closes(LabelToken token) {
  if (!token.owner) return;
  with_track([&](Track& track) {
    charge_unless_hidden(track);
    if (token.owner == &track) return static_cast<void>(close_label(track, token.number));
    std::lock_guard lock(track.session.mutex);
    for (auto& other : track.session.tracks)
      if (other.get() == token.owner && other->labels_closed_elsewhere.size() < kOpenLabelLimit)
        other->labels_closed_elsewhere.push_back(token.number);
  });
}

// What runs inside an import or a compilation belongs to that one node.
inline int64_t node_of(const void* identity) {
  int64_t id = -1;
  with_track([&](Track& track) {
    const Entry& top = *track.top;
    if (top.own && (top.identity == identity || top.flags & kMutes)) id = top.own->id;
  });
  return id;
}

inline constexpr CoreHalf kCoreHalf{operator_starts, operator_ends, label_opens, label_closes, node_of};

}  // namespace hotstep

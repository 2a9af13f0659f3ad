// Tells the memory library, which has no view of the tree, where things happen in it.
#pragma once

#include "operator_events.h"
#include "whereabouts.h"

namespace hotstep {

inline int64_t running_node(const void* operator_identity) {
  int64_t id = kNowhere;
  if (!t_slot) return id;
  with_track([&](Track& track) {
    // An operator that has just ended is still written above the top of the stack.
    Entry* entry = track.top;
    if (operator_identity && entry != track.last_entry && entry->identity != operator_identity &&
        entry[1].identity == operator_identity)
      entry++;
    id = entry->node->id;
  });
  return id;
}

// Also once recording is off. `thread` is torch's number for it, or 0 for the calling thread.
inline int64_t graph_node_maker(uint64_t thread, int64_t sequence) {
  Session* session = g_session;
  if (!session) return kNowhere;
  Track* own = own_track();
  std::lock_guard lock(session->mutex);
  for (auto& track : session->tracks) {
    if (thread ? track->origins.thread != thread : track.get() != own) continue;
    uint32_t maker = track->origins.maker_of(sequence);
    if (maker != kNoNode && session->nodes[maker].kind != Kind::kThread) return maker;
  }
  return kNowhere;
}

inline PyObject* whereabouts_capsule() {
  static Whereabouts whereabouts{running_node, graph_node_maker};
  return PyCapsule_New(&whereabouts, kWhereaboutsName, nullptr);
}

}  // namespace hotstep

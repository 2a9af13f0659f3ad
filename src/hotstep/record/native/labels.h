// Labels do not nest with calls: one opens inside `__enter__` and closes inside `__exit__`. So a
// label belongs to a stack entry, and passes to the caller when that entry returns first.
#pragma once

#include "growth.h"

namespace hotstep {

constexpr size_t kOpenLabelLimit = 64;

// Points an entry at the innermost of its labels.
inline void apply_labels(Track& track, size_t index) {
  Entry& entry = track.entries[index];
  Node* node = entry.own ? (entry.own->fold ? entry.own->fold : entry.own)
                         : (index ? track.entries[index - 1].node : track.root);
  entry.flags &= ~kHasLabels;
  for (OpenLabel& label : track.labels) {
    if (label.entry != index) continue;
    if (!label.node || label.node->parent != node) {
      Site site{0};
      if (entry.frame) site = {static_cast<uint64_t>(hotstep_frame_offset(entry.frame)), entry.frame};
      label.node = track.find_or_add(node, ByName{label.symbol->name.c_str(), Kind::kLabel}, site,
                                     [&] { return Track::Description{label.symbol}; });
    }
    node = label.node;
    entry.flags |= kHasLabels;
  }
  entry.node = node;
  entry.guess = &node->first;
  if (&entry == track.top) track.current.store(node, std::memory_order_relaxed);
}

// A label is counted where it closes, since only then is its place known.
inline bool close_label(Track& track, uint64_t number) {
  auto label = std::find_if(track.labels.begin(), track.labels.end(),
                            [=](const OpenLabel& open) { return open.number == number; });
  if (label == track.labels.end()) return false;
  size_t entry = label->entry;
  track.count(*label->node);
  track.log_if_long(*label->node, label->started);
  track.labels.erase(label);
  apply_labels(track, entry);
  return true;
}

inline void close_labels_closed_elsewhere(Track& track) {
  if (track.labels.empty()) return;
  std::vector<uint64_t> numbers;
  {
    std::lock_guard lock(track.session.mutex);
    numbers.swap(track.labels_closed_elsewhere);
  }
  for (uint64_t number : numbers) close_label(track, number);
}

// Returns the label's number, or 0 if it is not recorded.
inline uint64_t open_label(Track& track, std::string_view name) {
  static std::atomic<uint64_t> last_number{0};
  close_labels_closed_elsewhere(track);
  Entry* holder = track.top - (track.top->flags & kIsHidden ? 1 : 0);
  if (holder->flags & kMutes) return 0;
  if (track.labels.size() == kOpenLabelLimit) close_label(track, track.labels.front().number);
  if (name.starts_with("ProfilerStep#")) name = "ProfilerStep*";
  size_t index = holder - track.entries.data();
  Symbol* symbol = track.session.named(Kind::kLabel, name);
  track.labels.push_back({++last_number, symbol, index, nullptr, track.charged_until});
  apply_labels(track, index);
  return track.labels.back().number;
}

[[gnu::noinline]] inline void Track::finish_pop(Entry& entry) {
  if (entry.flags & kIsHidden) unhide();
  if (!(entry.flags & kHasLabels)) return;
  size_t index = top - entries.data();
  for (OpenLabel& label : labels)
    if (label.entry > index) label.entry = index, label.node = nullptr;
  apply_labels(*this, index);
  close_labels_closed_elsewhere(*this);
}

// Ends everything that is open, at the time last charged.
inline void unwind(Track& track) {
  while (!track.labels.empty()) close_label(track, track.labels.back().number);
  while (track.top != track.entries.data()) track.pop();
  track.knows_frames = false;
}

}  // namespace hotstep

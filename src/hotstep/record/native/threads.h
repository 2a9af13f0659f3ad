// Finds the calling thread's track, and keeps an event from meeting a session that is being freed.
#pragma once

#include <pthread.h>

#include "labels.h"

namespace hotstep {

// A thread's handle. Slots outlive sessions and threads, and are reused with their tracks, so
// threads that come and go cost no more memory.
struct Slot {
  uint64_t epoch = 0;  // in which `track` was last brought up to date
  Track* track = nullptr;
  std::atomic<bool> busy{false};
  uint64_t session_number = 0;
};

struct Slots {
  std::mutex mutex;
  std::deque<Slot> all;
  std::deque<Slot*> idle;
};

// Every switch, on or off, starts a new epoch; odd ones are on.
inline std::atomic<uint64_t> g_epoch{2};
inline std::atomic<Session*> g_session{nullptr};
inline uint64_t g_session_number = 0;
inline Slots* g_slots = new Slots;  // never destroyed: threads may outlive static destructors
inline pthread_key_t g_slot_key;
#if defined(__x86_64__) && defined(__GLIBC__)
[[gnu::tls_model("initial-exec")]]  // saves a call an event; glibc keeps room for it
#endif
inline thread_local Slot* t_slot = nullptr;

inline bool is_on() { return g_epoch.load() & 1; }

inline void retire_slot(void* pointer) {
  Slot* slot = static_cast<Slot*>(pointer);
  t_slot = nullptr;
  slot->epoch = 0;
  std::lock_guard lock(g_slots->mutex);
  g_slots->idle.push_back(slot);
}

inline Slot* claim_slot() {
  // A backward pass may yet ask which nodes a thread made that has just ended.
  constexpr size_t kIdleBeforeReuse = 16;
  std::lock_guard lock(g_slots->mutex);
  if (g_slots->idle.size() > kIdleBeforeReuse) {
    t_slot = g_slots->idle.front();
    g_slots->idle.pop_front();
  } else {
    t_slot = &g_slots->all.emplace_back();
  }
  pthread_setspecific(g_slot_key, t_slot);
  return t_slot;
}

inline void switch_epoch(bool on) {
  if (is_on() == on) return;
  g_epoch++;
  Session* session = g_session;
  if (on || !session) return;
  std::lock_guard lock(session->mutex);
  for (auto& track : session->tracks)
    if (!track->switched_off_at) track->switched_off_at = std::max<Ticks>(ticks(), 1);
}

// A fault stops the recording, never the program.
inline void fail(const char* what) noexcept {
  switch_epoch(false);
  Session* session = g_session;
  if (!session) return;
  std::lock_guard lock(session->mutex);
  if (session->fault.empty()) session->fault = what;
}

inline void set_root(Track& track, const char* name) {
  Symbol* symbol = track.session.named(Kind::kThread, name);
  track.root = track.add(nullptr, Kind::kThread, {0}, {symbol});
  *track.top = {.node = track.root, .guess = &track.root->first};
  track.current = track.root;
}

// Closes what the thread had open when it was last recorded, and leaves it with an empty stack.
inline void settle(Track& track) {
  if (!track.root) return;
  track.charge(track.horizon());
  unwind(track);
}

[[gnu::noinline]] inline bool join_epoch(Slot& slot) {
  uint64_t epoch = g_epoch;
  Session* session = g_session;
  if (!(epoch & 1) || !session) return false;
  if (slot.session_number != g_session_number) {
    auto track = std::make_shared<Track>(*session);
    std::lock_guard lock(session->mutex);
    session->tracks.push_back(track);
    slot.track = track.get();
    slot.session_number = g_session_number;
  }
  Track& track = *slot.track;
  settle(track);
  char name[32] = "native thread";
  pthread_getname_np(pthread_self(), name, sizeof name);
  set_root(track, name);
  track.origins.thread = 0;
  track.last_origin = nullptr;
  track.other_before_graph = -1;
  track.switched_off_at = 0;
  track.charged_until = track.now();
  slot.epoch = epoch;
  return true;
}

// Runs `handle` on the thread's track, unless recording is off or this is a re-entry.
// Not noexcept: CPython ends a daemon thread at shutdown by unwinding its stack.
template <typename Handle>
[[gnu::always_inline]] inline void with_track(Handle handle) {
  Slot* slot = t_slot;
  try {
    if (!slot) [[unlikely]] {
      if (!is_on()) return;
      slot = claim_slot();
    }
    if (slot->busy.load(std::memory_order_relaxed)) [[unlikely]]
      return;
    slot->busy.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (slot->epoch == g_epoch.load(std::memory_order_relaxed) || join_epoch(*slot)) [[likely]]
      handle(*slot->track);
  } catch (const std::exception& error) {
    fail(error.what());
  }
  if (slot) slot->busy.store(false, std::memory_order_release);
}

// The calling thread's track in this session, whether recording is on or off.
inline Track* own_track() {
  return t_slot && g_session && t_slot->session_number == g_session_number ? t_slot->track : nullptr;
}

inline bool any_thread_busy() {
  std::lock_guard lock(g_slots->mutex);
  return std::any_of(g_slots->all.begin(), g_slots->all.end(), [](Slot& s) { return s.busy.load(); });
}

// Another thread may have held any lock at the fork, so the child abandons all that it inherited.
inline void forget_after_fork() {
  if (is_on()) g_epoch++;
  g_session = nullptr;
  g_slots = new Slots;
  t_slot = nullptr;
  pthread_setspecific(g_slot_key, nullptr);
}

}  // namespace hotstep

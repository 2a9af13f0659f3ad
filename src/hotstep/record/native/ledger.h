// Divides the tree's running totals among steps. The work for a step follows the nodes that ran
// in it, not the size of the tree. `touch` and `log_call` may come from any thread; the rest needs
// the GIL.
#pragma once

#include <map>
#include <mutex>
#include <utility>

#include "tree.h"

namespace hotstep {

struct Account {
  Ticks seen_self = 0, step_self = 0, steady_self = 0;
  int64_t seen_calls = 0, step_calls = 0, steady_calls = 0;
};

struct NodeTime {
  int64_t node;
  Ticks self;
};

struct Call {
  int64_t node;
  Ticks start, duration;
};

struct LoggedCall : Call {
  const Ticks* behind;  // how far its thread's clock is behind the real one
  uint64_t stretch;
};

struct KeptStep {
  std::vector<NodeTime> times;
  std::vector<Call> calls;  // which start so long before the step was kept
  Ticks shortest_call = 0;
};

class Ledger {
 public:
  std::vector<Account> accounts;
  std::map<long, KeptStep> kept;
  std::atomic<Ticks> shortest_call{0};

  explicit Ledger(Ticks shortest) : shortest_call(shortest), finest_(shortest) {}

  [[gnu::noinline]] void touch(Node& node) {
    node.touched.store(true, std::memory_order_relaxed);
    node.next_touched = newly_touched_.load(std::memory_order_relaxed);
    while (!newly_touched_.compare_exchange_weak(node.next_touched, node.id)) {
    }
  }

  // A full timeline keeps its longer calls.
  [[gnu::noinline]] void log_call(Call call, const Ticks* behind) {
    std::lock_guard lock(calls_mutex_);
    if (behind == followed_ && followed_calls_.size() < kFollowedLimit)
      followed_calls_.push_back({call.node, call.start + *behind, call.duration});
    while (calls_.size() >= kTimelineLimit) {
      Ticks shortest = shortest_call = shortest_call * 2;
      std::erase_if(calls_, [=](Call logged) { return logged.duration < shortest; });
    }
    if (call.duration >= shortest_call) calls_.push_back({call, behind, stretch_});
  }

  // Hands over one thread's long calls, on the real clock, and follows the thread with `behind`.
  std::vector<Call> follow(const Ticks* behind) {
    std::lock_guard lock(calls_mutex_);
    followed_ = behind;
    return std::exchange(followed_calls_, {});
  }

  // Ends a stretch of time, which is part of the current step or, like evaluation, of none.
  void cut(const Arena& nodes, bool in_step) {
    uint32_t id = newly_touched_.exchange(kNoNode);
    for (; id != kNoNode; id = nodes[id].next_touched) listed_.push_back(&nodes[id]);
    accounts.resize(nodes.size());
    std::erase_if(listed_, [&](Node* node) {
      Account& account = accounts[node->id];
      Ticks self = node->self - account.seen_self;
      int64_t calls = node->calls - account.seen_calls;
      account.seen_self += self;
      account.seen_calls += calls;
      if (in_step) {
        account.step_self += self;
        account.step_calls += calls;
      }
      bool idle = !self && !calls && !account.step_self && !account.step_calls;
      if (idle) node->touched.store(false, std::memory_order_relaxed);
      return idle;
    });
    std::lock_guard lock(calls_mutex_);
    if (!in_step) std::erase_if(calls_, [&](LoggedCall call) { return call.stretch == stretch_; });
    if (calls_.empty()) shortest_call = finest_;
    stretch_++;
  }

  // Copies the current step, as cut so far, to a slot. `now` is its end on the real clock.
  void keep(long slot, bool with_calls, Ticks now) {
    // After many small operators, any large allocation makes glibc sort its free lists, for as long
    // as 2% of a step. So room is set aside for many slots at once.
    if (!kept.contains(slot)) {
      for (size_t i = spare_.empty() ? kSlotsAtOnce : 0; i; i--) spare_.emplace_back().reserve(listed_.size());
      kept[slot].times = std::move(spare_.back());
      spare_.pop_back();
    }
    KeptStep& step = kept[slot];
    step.times.clear();
    for (Node* node : listed_)
      if (Ticks self = accounts[node->id].step_self) step.times.push_back({node->id, self});
    if (!with_calls) return;
    std::lock_guard lock(calls_mutex_);
    step.calls.clear();
    for (LoggedCall call : calls_)
      step.calls.push_back({call.node, call.start + *call.behind - now, call.duration});
    step.shortest_call = shortest_call;
  }

  void end_step(bool steady) {
    for (Node* node : listed_) {
      Account& account = accounts[node->id];
      if (steady) {
        account.steady_self += account.step_self;
        account.steady_calls += account.step_calls;
      }
      account.step_self = account.step_calls = 0;
    }
    std::lock_guard lock(calls_mutex_);
    calls_.clear();
    shortest_call = finest_;
  }

  void forget_steps() {
    for (Account& account : accounts) account.steady_self = account.steady_calls = 0;
    kept.clear();
  }

 private:
  static constexpr size_t kTimelineLimit = 8192, kFollowedLimit = 1 << 20;
  static constexpr size_t kSlotsAtOnce = 50;
  std::vector<std::vector<NodeTime>> spare_;
  const Ticks finest_;
  uint64_t stretch_ = 0;
  std::atomic<uint32_t> newly_touched_{kNoNode};
  std::vector<Node*> listed_;
  std::mutex calls_mutex_;
  std::vector<LoggedCall> calls_;
  const Ticks* followed_ = nullptr;
  std::vector<Call> followed_calls_;
};

}  // namespace hotstep

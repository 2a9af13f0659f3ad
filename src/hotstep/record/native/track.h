// One thread's place in the tree: its stack of open calls, and its clocks.
#pragma once

#include "folding.h"
#include "frames.h"
#include "origins.h"
#include "session.h"

namespace hotstep {

enum Flag : uint32_t {
  // Handed down to callees.
  kInSetUp = 1 << 0,
  kInModule = 1 << 1,  // a module's method or call that the listener heard of
  kInCall = 1 << 2,    // of those, a call
  kInOptimizerStep = 1 << 3,
  kInherited = kInSetUp | kInModule | kInCall | kInOptimizerStep,

  kIsFrame = 1 << 4,
  kIsOperator = 1 << 5,
  kMutes = 1 << 6,         // nothing below it is recorded
  kHidesBuiltins = 1 << 7,
  kIsHidden = 1 << 8,      // hotstep's own code, for which the clock stands still
  kIsImport = 1 << 9,
  kIsScript = 1 << 10,
  kMayMakeGraph = 1 << 11,
  kHasEnded = 1 << 12,     // an operator that ended while frames above it were open
  kInDeepest = 1 << 13,    // already copied to the session's deepest stack
  kHasLabels = 1 << 14,

  // What the listener hears when it returns.
  kTellModule = 1 << 15,
  kTellOptimizerStep = 1 << 16,
  kTellSetUp = 1 << 17,
  kTellTorch = 1 << 18,
  kTellCompiler = 1 << 24,
  kTells = kTellModule | kTellOptimizerStep | kTellSetUp | kTellTorch | kTellCompiler,
};

struct alignas(64) Entry {
  Node* node;            // takes the time and the callees: `own`, its fold, or a label below them
  Node* own;             // counts the call; null if nothing does
  Node** guess;          // where the likely next callee is kept
  const void* identity;  // a frame, a method definition or an operator
  Frame* frame;          // whose instruction is a callee's site; null if that is the entry's own
  PyObject* module;      // the innermost one that is running
  Ticks started;
  uint32_t flags;
  uint32_t depth;        // of the program's Python frames
};

struct OpenLabel {
  uint64_t number;
  Symbol* symbol;
  size_t entry;  // which holds it
  Node* node;
  Ticks started;
};

struct Site {
  uint64_t key;
  Frame* frame = nullptr;
  int32_t line = -1;  // in TorchScript, where there is no frame

  Site with(uint64_t detail) const { return {mix(key, detail), frame, line}; }
};

// Running totals from which Python cuts steps.
struct PhaseClocks {
  Ticks spent[kPhases] = {};
  Ticks overhead[kPhases] = {};
};

struct Track {
  Entry* top;
  Entry* last_entry;
  Ticks charged_until = 0;
  Ticks paused = 0;  // hotstep's own work, which the track's clock leaves out
  Session& session;
  PhaseClocks clocks;
  int64_t operators = 0;
  Origins origins;

  std::vector<Entry> entries{64};
  ChildTable children;
  std::deque<int32_t> running;  // by symbol
  std::vector<OpenLabel> labels;
  std::vector<uint64_t> labels_closed_elsewhere;  // guarded by the session's mutex
  uint32_t nodes_since_operator = 0;
  Node* root = nullptr;
  Node* last_origin = nullptr;
  bool knows_frames = false;  // its Python frames are on the stack
  bool hidden = false;
  Ticks hidden_since = 0;
  // kOtherPhase's clocks when an autograd graph was begun that no backward pass has run yet.
  Ticks other_before_graph = -1, overhead_before_graph = 0;

  // For snapshots, which must not follow `top`.
  std::atomic<Node*> current{nullptr};
  std::atomic<Ticks> switched_off_at{0};

  explicit Track(Session& owner) : session(owner) {
    top = entries.data();
    last_entry = &entries.back();
    *top = {};
  }

  Ticks now() const { return ticks() - paused; }

  // The time that open calls have reached. Any thread may ask.
  Ticks horizon() const {
    if (hidden) return charged_until;
    Ticks off = switched_off_at.load(std::memory_order_relaxed);
    return std::max(charged_until, (off ? off : ticks()) - paused);
  }

  void touch(Node& node) {
    if (!node.touched.load(std::memory_order_relaxed)) [[unlikely]]
      session.ledger.touch(node);
  }

  // Gives the time since the last event to the node that was running.
  void charge(Ticks until) {
    Ticks elapsed = until - charged_until;
    if (elapsed <= 0) [[unlikely]]
      return;  // counters of two cores can differ by a few cycles
    charged_until = until;
    Node& node = *top->node;
    node.self += elapsed;
    clocks.spent[node.phase] += elapsed;
    touch(node);
  }

  void count(Node& node) {
    node.calls++;
    clocks.overhead[node.phase] += session.cost[static_cast<int>(node.kind)];
    touch(node);
  }

  Site site() const {
    Frame* frame = top->frame;
    if (!frame) return {0};
    auto* instruction = reinterpret_cast<char*>(frame) + hotstep_instruction_offset;
    return {*reinterpret_cast<uintptr_t*>(instruction), frame};
  }

  Entry& push(Node* node, Node* own, const void* identity, uint32_t flags) {
    if (top == last_entry) [[unlikely]]
      grow();
    Entry& caller = *top++;
    *top = {node, own, &node->first, identity, nullptr, caller.module, charged_until,
            (caller.flags & kInherited) | flags, caller.depth};
    current.store(node, std::memory_order_relaxed);
    return *top;
  }

  // As `push`, keeping a function's cumulative time as cProfile does.
  Entry& push_function(Node* own, const void* identity, uint32_t flags, bool counted = true) {
    if (counted) count(*own);
    if ((*own->running)++) {
      own->nested_calls += counted;
    } else {
      own->cumulative -= charged_until;
      own->open++;
    }
    return push(own->fold ? own->fold : own, own, identity, flags);
  }

  // Ends the top call at the time last charged.
  void pop() {
    Entry& entry = *top--;
    if (Node* own = entry.own) {
      if (!(entry.flags & kIsOperator) && own->running && --*own->running == 0) {
        own->cumulative += charged_until;
        own->open--;
      }
      log_if_long(*own, entry.started);
    }
    current.store(top->node, std::memory_order_relaxed);
    if (entry.flags & (kHasLabels | kIsHidden)) [[unlikely]]
      finish_pop(entry);
  }

  void log_if_long(const Node& node, Ticks started) {
    Ticks duration = charged_until - started;
    if (duration >= session.ledger.shortest_call.load(std::memory_order_relaxed)) [[unlikely]]
      session.ledger.log_call({node.id, started, duration}, &paused);
  }

  void hide(const void* identity) {
    hidden_since = charged_until + paused;
    hidden = true;
    push(top->node, nullptr, identity, kIsFrame | kMutes | kHidesBuiltins | kIsHidden);
  }

  // The child of `parent`, trying `guess` first and leaving it at the child's next sibling.
  // `describe` gives the child's symbol, and runs only when there is no such child yet.
  template <typename Key, typename Describe>
  Node* child(Node* parent, Node**& guess, Key key, Site site, Describe describe) {
    Node* node = *guess;
    if (!node || node->site != site.key || !key.matches(*node)) [[unlikely]] {
      node = find_or_add(parent, key, site, describe);
      if (node->parent != parent) return node;
      *guess = node;
    }
    // torch's own work has usually pushed the likely next nodes out of the cache.
    for (Node* likely : {node->first, node->next}) {
      __builtin_prefetch(likely, 1);
      __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(likely) + 64), 1);
    }
    guess = &node->next;
    return node;
  }

  template <typename Key, typename Describe>
  Node* callee(Key key, Site site, Describe describe) {
    return child(top->node, top->guess, key, site, describe);
  }

  struct Description {
    Symbol* symbol;
    int32_t detail = -1;
  };

  template <typename Key, typename Describe>
  [[gnu::noinline]] Node* find_or_add(Node* parent, Key key, Site site, Describe describe) {
    if (Node* node = children.find(parent, key, site.key)) return node;
    Pause pause(*this);
    return add(parent, key.kind, site, describe());
  }

  // Stops the track's clock while it lives.
  class Pause {
   public:
    explicit Pause(Track& track) : track_(track), outermost_(!track.hidden) {
      if (!outermost_) return;
      track.hidden_since = ticks();
      track.hidden = true;
    }
    ~Pause() {
      if (outermost_) track_.unhide();
    }

   private:
    Track& track_;
    bool outermost_;
  };

  void unhide() {
    paused += ticks() - hidden_since;
    hidden = false;
  }

  Node* add(Node* parent, Kind kind, Site site, Description description);
  void finish_pop(Entry& entry);

 private:
  [[gnu::noinline]] void grow() {
    size_t size = entries.size();
    entries.resize(size * 2);
    top = &entries[size - 1];
    last_entry = &entries.back();
  }
};

}  // namespace hotstep

// The calling-context tree. A thread writes only its own nodes, and nodes never move, so a call that
// was seen before is counted without a lock.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "clock.h"
#include "journal.h"

namespace hotstep {

// As in model/frames.py.
enum class Kind : uint8_t {
  kThread = 1, kPython, kBuiltin, kModule, kOperator, kBackward, kLabel, kScript,
  kImport = 13, kCompile, kGarbage, kGroup, kCount
};
enum Phase : uint8_t {
  kOtherPhase, kDataPhase, kForwardPhase, kBackwardPhase, kOptimizerPhase, kPhases, kNoPhase = kPhases
};

// What a function means to the recorder. As in classify/roles.py.
enum class Role : uint8_t {
  kPlain, kMethod, kModuleCall, kSetUp, kModuleInit, kSequenceForward, kData, kBackward,
  kOptimizerStep, kOptimizerInit, kImport, kTorchImport, kCompile, kCompilerVisit, kHidden, kGateway,
  kEntrance, kOtherProfiler,
  kUpdate,  // an operator that can update a parameter in place
  kEngine   // the built-in that waits while autograd's own threads run backward
};
enum class Author : uint8_t { kLibrary, kPackage, kUser };

// Past these, further things share a row. Counts and times stay exact.
constexpr uint32_t kNodeLimit = 250'000;
constexpr size_t kSymbolLimit = 50'000;
constexpr size_t kLabelLimit = 2'000;

struct Symbol {
  uint32_t id = 0;
  Kind kind = Kind::kGroup;
  Role role = Role::kPlain;
  Author author = Author::kLibrary;
  Phase begins = kNoPhase;
  const void* address = nullptr;  // the key of a function; anything else is known by name
  std::string name;
};

// These three are read by writer/native_journal.py, which has their layout.

// The first cache line has all that an operator event touches.
struct alignas(64) Node {
  const void* key;  // a code object, a method definition or a name
  uint64_t site;    // the caller's instruction, mixed with whatever else tells siblings apart
  // Guesses, from last time: the first child to be called, and the sibling called after this one.
  Node* first;
  Node* next;
  Relaxed<Ticks> self;
  Relaxed<int64_t> calls;
  int32_t* running;  // how many calls of this function the thread is inside
  uint32_t id;
  Kind kind;
  Phase phase;
  Role role;
  std::atomic<bool> touched;  // it is on the list of nodes that this step has changed

  Node* fold;        // takes its time and callees: in recursion an ancestor, else a sibling
  Ticks cumulative;  // of a function, its finished outermost calls; of a label, its suspensions
  int64_t nested_calls;
  int64_t graph_nodes;
  Node* parent;
  Symbol* symbol;
  uint32_t symbol_id;
  int32_t line;    // in the nearest Python or TorchScript caller
  int32_t detail;  // a kModule's module, a kBackward's origin, a kOperator's inputs; else -1
  uint32_t next_touched;
};

// A node's share of the step in progress, and of all the steady ones.
struct alignas(64) StepTotals {
  Ticks seen_self, step_self, steady_self;
  int64_t seen_calls, step_calls, steady_calls;
  int64_t loop_faults;
  uint32_t step_faults;
  std::atomic<uint32_t> new_faults;  // the one field that the node's own thread writes
};

// The same for the time between steps.
struct GapTotals {
  Ticks gap_self, between_self;
  int64_t gap_calls, between_calls;
};
static_assert(sizeof(Node) == 128 && sizeof(StepTotals) == 64 && sizeof(GapTotals) == 32);

constexpr uint32_t kNoNode = UINT32_MAX;

// Nodes by id. The caller serialises `add`; any thread may read the first `size()`.
class Arena {
 public:
  explicit Arena(Journal& journal) : journal_(journal), status_(journal.status()) {}

  uint32_t size() const { return status_.nodes.load(std::memory_order_acquire); }
  uint32_t in_use() const { return size() - status_.forgotten_nodes; }
  Node& operator[](uint32_t id) const { return chunks_[id / kChunk]->nodes[id % kChunk]; }
  StepTotals& steps(uint32_t id) const { return chunks_[id / kChunk]->steps[id % kChunk]; }
  GapTotals& gaps(uint32_t id) const { return chunks_[id / kChunk]->gaps[id % kChunk]; }

  template <typename Fill>
  Node* add(Fill fill) {
    uint32_t id = size();
    if (id == kChunk * kChunks) throw std::bad_alloc();
    if (id % kChunk == 0) chunks_[id / kChunk] = journal_.allocate<Chunk>(Record::kNodes);
    Node& node = (*this)[id];
    node.id = id;
    fill(node);
    status_.nodes.store(id + 1, std::memory_order_release);
    return &node;
  }

 private:
  // Room above kNodeLimit for the nodes that overflow shares.
  static constexpr uint32_t kChunk = 512, kChunks = 2048;
  struct Chunk {
    Node nodes[kChunk];
    StepTotals steps[kChunk];
    GapTotals gaps[kChunk];
  };

  Journal& journal_;
  Status& status_;
  Chunk* chunks_[kChunks] = {};
};

inline uint64_t mix(uint64_t a, uint64_t b) {
  __uint128_t product = static_cast<__uint128_t>(a ^ 0x2545F4914F6CDD1D) * (b ^ 0x9E3779B97F4A7C15);
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

inline uint64_t hash_text(const char* text) { return std::hash<std::string_view>()(text); }

// Functions are known by address. Everything else is known by name, whose address is not stable.
struct ByAddress {
  const void* address;
  Kind kind;
  uint64_t hash() const { return reinterpret_cast<uintptr_t>(address); }
  bool matches(const Node& node) const { return node.key == address && node.kind == kind; }
};

struct ByName {
  const char* name;
  Kind kind;
  uint64_t hash() const { return hash_text(name); }
  bool matches(const Node& node) const {
    return node.kind == kind && std::strcmp(static_cast<const char*>(node.key), name) == 0;
  }
};

// One thread's nodes by parent, key and site, for when a guess is wrong.
class ChildTable {
 public:
  template <typename Key>
  Node* find(const Node* parent, Key key, uint64_t site) const {
    uint64_t hash = hash_of(parent, key, site);
    for (size_t i = hash & mask(); slots_[i].node; i = (i + 1) & mask()) {
      Node* node = slots_[i].node;
      if (slots_[i].hash == hash && node->parent == parent && node->site == site &&
          key.matches(*node))
        return node;
    }
    return nullptr;
  }

  template <typename Key>
  void insert(Node* node, Key key) {
    if (++count_ * 2 > slots_.size()) {
      std::vector<Slot> old(slots_.size() * 2);
      old.swap(slots_);
      for (Slot slot : old)
        if (slot.node) place(slot);
    }
    place({hash_of(node->parent, key, node->site), node});
  }

 private:
  struct Slot {
    uint64_t hash = 0;
    Node* node = nullptr;
  };

  template <typename Key>
  static uint64_t hash_of(const Node* parent, Key key, uint64_t site) {
    return mix(mix(reinterpret_cast<uintptr_t>(parent), site), key.hash());
  }
  size_t mask() const { return slots_.size() - 1; }
  void place(Slot slot) {
    size_t i = slot.hash & mask();
    while (slots_[i].node) i = (i + 1) & mask();
    slots_[i] = slot;
  }

  std::vector<Slot> slots_{64};
  size_t count_ = 0;
};

}  // namespace hotstep

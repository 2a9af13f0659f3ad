// What the two halves know of each other. The core never includes a torch header, so that it
// builds in moments and records plain Python; the torch half never touches the tree.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hotstep {

enum class Scope : uint8_t {
  kOperator,
  kBackward,  // the engine's evaluation of one autograd node
  kScript,    // a TorchScript function
  kAsync,     // may end on any thread, so it is counted and not timed
};

struct Operator {
  const void* identity;  // the same at its end
  const char* name;      // valid during the call
  Scope scope;
  int64_t sequence;      // of the next autograd node, or in kBackward of this one; else negative
  uint64_t thread;       // torch's number of the thread that `sequence` belongs to
  const char* inputs;    // JSON, or null when shapes are not recorded
};

struct ScriptFrame {
  const char* function;
  const char* file;
  int line;
};

struct LabelToken {
  void* owner;  // null if the label was not recorded
  uint64_t number;
};

struct CoreHalf {
  void (*operator_starts)(const Operator&);
  void (*operator_ends)(const void* identity);
  LabelToken (*label_opens)(const char* name);
  void (*label_closes)(LabelToken);
  int64_t (*node_of)(const void* identity);  // of the operator that has just started, or -1
};

struct TorchHalf {
  void (*connect)(const CoreHalf*);
  void (*switch_callback)(bool on, bool with_inputs);
  uint64_t (*next_sequence)();
  // The scripted functions that are running, outermost first. Valid until the next call.
  size_t (*script_frames)(const ScriptFrame** frames);
};

}  // namespace hotstep

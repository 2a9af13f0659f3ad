// What a Python call or return does to a track. All of it runs with the GIL.
#pragma once

#include "symbols.h"

namespace hotstep {

inline PyCodeObject* code_of(Frame* frame) {
  // From 3.14 the low bits are tags.
  auto bits = *reinterpret_cast<uintptr_t*>(reinterpret_cast<char*>(frame) + hotstep_code_offset);
  return reinterpret_cast<PyCodeObject*>(bits & ~uintptr_t{3});
}

inline Object arguments_of(Frame* frame) {
  PyCodeObject* code = code_of(frame);
  int count = code->co_argcount + code->co_kwonlyargcount + !!(code->co_flags & CO_VARARGS) +
              !!(code->co_flags & CO_VARKEYWORDS);
  Object tuple(PyTuple_New(count));
  if (!tuple) {
    PyErr_Clear();
    throw std::bad_alloc();
  }
  for (int i = 0; i < count; i++) {
    PyObject* argument = hotstep_frame_argument(frame, i);
    PyTuple_SET_ITEM(tuple.get(), i, Py_NewRef(argument ? argument : Py_None));
  }
  return tuple;
}

inline Node* named_callee(Track& track, Kind kind, const char* name) {
  return track.callee(ByName{name, kind}, track.site(),
                      [&] { return Track::Description{track.session.named(kind, name)}; });
}

[[gnu::noinline]] inline void keep_deepest(Track& track) {
  Session& session = track.session;
  bool continues = session.deepest_track == &track;
  session.deepest_track = &track;
  session.deepest.resize(track.top->depth);
  for (Entry* entry = track.top; entry->depth; entry--) {
    if (continues && entry->flags & kInDeepest) break;
    entry->flags |= kInDeepest;
    if (entry->frame) session.deepest[entry->depth - 1] = entry->own->symbol;
  }
}

inline Entry& push_frame(Track& track, Node* node, Frame* frame, uint32_t flags, bool counted) {
  Entry& entry = track.push_function(node, frame, kIsFrame | flags, counted);
  entry.frame = frame;
  if (++entry.depth > track.session.deepest.size()) [[unlikely]]
    keep_deepest(track);
  return entry;
}

// A frame that stands as one node for all that it calls.
inline void push_fold(Track& track, Frame* frame, Kind kind, const char* name, uint32_t flags) {
  Node* node = named_callee(track, kind, name);
  track.count(*node);
  track.push(node, node, frame, kIsFrame | kMutes | kHidesBuiltins | flags);
}

inline void push_unseen(Track& track, Frame* frame, uint32_t flags) {
  track.push(track.top->node, nullptr, frame, kIsFrame | kHidesBuiltins | flags);
}

inline PyObject* self_if_module(Track& track, Frame* frame) {
  PyTypeObject* type = track.session.module_type;
  PyObject* self = type ? hotstep_frame_argument(frame, 0) : nullptr;
  return self && PyType_IsSubtype(Py_TYPE(self), type) ? self : nullptr;
}

// False for a module that is not the program's, such as one that holds a compiled graph.
inline bool enter_module(Track& track, Symbol* symbol, Frame* frame, PyObject* module, bool live) {
  int32_t id = module_id(track, module);
  if (id < 0) return false;
  Site site = track.site();
  Node* holder = track.callee(ByAddress{symbol->address, Kind::kModule}, site.with(id),
                              [&] { return Track::Description{symbol, id}; });
  Node** guess = &holder->first;
  Node* node = track.child(holder, guess, ByAddress{symbol->address, Kind::kPython}, {0},
                           [&] { return Track::Description{symbol}; });

  uint32_t outer = track.top->flags, flags = 0;
  bool is_call = symbol->role == Role::kModuleCall;
  bool outermost = !(outer & (kInSetUp | (is_call ? kInCall : kInModule)));
  if (live && outermost && holder->phase == kForwardPhase) {
    flags = kTellModule | kInModule | (is_call ? kInCall : 0);
    tell(track, "module_enters", "(OIiL)", arguments_of(frame).get(), symbol->id, is_call,
         static_cast<long long>(track.operators));
  }
  if (live) track.count(*holder);
  push_frame(track, node, frame, flags, live).module = module;
  return true;
}

// What ran between the first autograd node and the backward pass, such as the loss, was forward.
inline void count_loose_time_as_forward(Track& track) {
  if (track.other_before_graph < 0) return;
  auto move = [](Ticks* clock, Ticks before) {
    clock[kForwardPhase] += clock[kOtherPhase] - before;
    clock[kOtherPhase] = before;
  };
  move(track.clocks.spent, std::exchange(track.other_before_graph, -1));
  move(track.clocks.overhead, track.overhead_before_graph);
}

inline void watch_new_threads();
inline bool give_up_hook(Track& track);

// `live` is false for a frame that was already running: it is not counted or told of.
[[gnu::noinline]] inline void enter_with_role(Track& track, Node* node, Frame* frame, bool live) {
  uint32_t outer = track.top->flags, flags = 0;
  bool new_phase = live && node->phase != track.top->node->phase;
  switch (node->role) {
    case Role::kPlain:
      break;
    case Role::kMethod:
      if (outer & kInSetUp) break;
      [[fallthrough]];
    case Role::kModuleCall:
      if (node->role == Role::kMethod && hotstep_frame_argument(frame, 0) == track.top->module) break;
      if (PyObject* module = self_if_module(track, frame))
        if (enter_module(track, node->symbol, frame, module, live)) return;
      break;
    case Role::kSetUp:
      if (live && self_if_module(track, frame)) flags = kInSetUp;
      break;
    case Role::kData:
      if (new_phase) tell(track, "batch_begins", "()");
      break;
    case Role::kBackward:
      if (!new_phase) break;
      count_loose_time_as_forward(track);
      watch_new_threads();
      tell(track, "backward_begins", "(O)", arguments_of(frame).get());
      break;
    case Role::kOptimizerStep:
      if (live && !(outer & kInOptimizerStep)) flags = kInOptimizerStep | kTellOptimizerStep;
      break;
    case Role::kOptimizerOther:
      break;
    case Role::kOptimizerInit:
      if (live) flags = kTellSetUp;
      break;
    case Role::kImport: {
      if (!live) return push_unseen(track, frame, 0);
      std::string name = "import " + utf8(hotstep_frame_argument(frame, 0));
      uint32_t tells = track.operators ? 0 : kTellSetUp;
      return push_fold(track, frame, Kind::kImport, name.c_str(), kIsImport | tells);
    }
    case Role::kTorchImport:
      return push_fold(track, frame, Kind::kImport, "import torch", kIsImport | kTellTorch);
    case Role::kCompile:
      track.session.compilations += live;
      return push_fold(track, frame, Kind::kCompile, "compilation", kTellCompiler);
    case Role::kCompilerVisit: {  // counted when it ends, if it compiled anything
      Node* visit = named_callee(track, Kind::kCompile, "compilation");
      track.push(visit, nullptr, frame, kIsFrame | kMutes | kHidesBuiltins | kTellCompiler);
      return;
    }
    case Role::kOtherProfiler:
      if (!live || tell(track, "wants_hook", "(O)", arguments_of(frame).get()).get() != Py_True) break;
      if (give_up_hook(track)) return;
      break;
    case Role::kHidden:
      return track.hide(frame);
    case Role::kGateway:
    case Role::kEntrance:
      return push_unseen(track, frame, 0);
  }
  push_frame(track, node, frame, flags, live);
}

inline Node* function_callee(Track& track, PyCodeObject* code) {
  return track.callee(ByAddress{code, Kind::kPython}, track.site(),
                      [&] { return Track::Description{function_symbol(track, code)}; });
}

// Inside a fold only module bodies matter: torch's, and the user's own, which is not folded.
[[gnu::noinline]] inline bool surfaces(Track& track, Frame* frame) {
  PyCodeObject* code = code_of(frame);
  if (PyUnicode_CompareWithASCIIString(code->co_name, "<module>") != 0) return false;
  auto [role, author] = classify(track, code);
  if (track.top->flags & kIsHidden) return false;
  if (role == Role::kTorchImport) push_unseen(track, frame, kMutes | kTellTorch);
  bool has_file = PyUnicode_GET_LENGTH(code->co_filename) && PyUnicode_READ_CHAR(code->co_filename, 0) != '<';
  return track.top->flags & kIsImport && author == Author::kUser && has_file;
}

// Puts the frames that are already running on the stack, from `innermost` outwards.
[[gnu::noinline]] inline void seed(Track& track, Frame* innermost) {
  if (innermost || track.top == track.entries.data()) {
    settle(track);
    Object name = tell(track, "thread_name", "()");
    if (name && name.get() != Py_None) set_root(track, utf8(name.get()).c_str());
  }
  track.knows_frames = true;
  std::vector<std::pair<Frame*, Role>> frames;
  for (Frame* frame = innermost; frame; frame = hotstep_calling_frame(frame)) {
    Track::Pause pause(track);
    frames.emplace_back(frame, function_symbol(track, code_of(frame))->role);
    if (frames.back().second == Role::kEntrance) break;
  }
  // Our own frames hide what they call, unless they have handed control back to the program.
  auto last_gateway = std::find_if(frames.begin(), frames.end(), [](auto& frame) {
    return frame.second == Role::kGateway || frame.second == Role::kEntrance;
  });
  for (auto at = frames.end(); at != frames.begin() && !(track.top->flags & kMutes);) {
    auto [frame, role] = *--at;
    if (role == Role::kHidden && last_gateway < at)
      push_unseen(track, frame, 0);
    else
      enter_with_role(track, function_callee(track, code_of(frame)), frame, false);
  }
}

inline void function_starts(Track& track, Frame* frame) {
  if (!track.knows_frames) [[unlikely]]
    seed(track, hotstep_calling_frame(frame));
  PyCodeObject* code = code_of(frame);
  if (track.top->flags & kMutes) [[unlikely]] {
    if (code->co_flags & CO_OPTIMIZED || !surfaces(track, frame)) return;
  }
  track.charge(track.now());
  Node* node = function_callee(track, code);
  if (node->role == Role::kPlain)
    push_frame(track, node, frame, 0, true);
  else
    enter_with_role(track, node, frame, true);
}

inline void compiler_returned(Track& track, const Entry ended) {
  // Compiling is no forward pass, even between the first autograd node and backward.
  if (track.other_before_graph >= 0) track.other_before_graph += track.charged_until - ended.started;
  if (!ask(track, "compiler_returned", "()") || ended.own) return;
  track.session.compilations++;
  track.count(*ended.node);
  track.log_if_long(*ended.node, ended.started);
}

[[gnu::noinline]] inline void tell_of_return(Track& track, uint32_t flags, Frame* frame, bool raised) {
  if (flags & kTellModule)
    tell(track, "module_returns", "(iL)", raised, static_cast<long long>(track.operators));
  if (flags & kTellOptimizerStep && !raised)
    tell(track, "optimizer_stepped", "(O)", arguments_of(frame).get());
  if (flags & kTellTorch && !raised) tell(track, "torch_imported", "()");
  if (flags & kTellSetUp) tell(track, "set_up_continues", "()");
}

// The stack is out of step: an operator's range is still open, or a greenlet was switched.
[[gnu::noinline]] inline void resynchronise(Track& track, Frame* frame) {
  Entry* entry = track.top;
  while (entry != track.entries.data() && entry->identity != frame) entry--;
  if (entry->identity != frame) return seed(track, frame);
  track.charge(track.now());
  while (track.top != entry) track.pop();
}

inline void function_ends(Track& track, Frame* frame, bool raised) {
  if (track.top->identity != frame) [[unlikely]] {
    if (track.top->flags & kMutes) return;
    resynchronise(track, frame);
    if (track.top->identity != frame) return;
  }
  uint32_t flags = track.top->flags;
  if (!(flags & kIsHidden)) track.charge(track.now());
  const Entry* ended = track.top;
  do track.pop();
  while (track.top->flags & kHasEnded);
  if (flags & kTells) [[unlikely]] {
    if (flags & kTellCompiler) compiler_returned(track, *ended);
    tell_of_return(track, flags, frame, raised);
  }
}

inline void builtin_starts(Track& track, PyObject* callable, PyMethodDef* definition) {
  if (!track.knows_frames) [[unlikely]]
    seed(track, hotstep_current_frame(PyThreadState_Get()));
  if (track.top->flags & kHidesBuiltins) return;
  track.charge(track.now());
  Node* node = track.callee(ByAddress{definition, Kind::kBuiltin}, track.site(), [&] {
    return Track::Description{builtin_symbol(track, callable, definition)};
  });
  track.push_function(node, definition, 0);
}

inline void builtin_ends(Track& track, PyMethodDef* definition) {
  Entry* entry = track.top;
  while (entry->flags & kIsOperator) entry--;  // a range that the built-in left open
  if (entry->identity != definition) return;
  track.charge(track.now());
  while (track.top >= entry) track.pop();
}

inline void collection_changes(Track& track, bool starts) {
  static const char kIdentity = 0;
  if (starts ? track.top->flags & kMutes : track.top->identity != &kIdentity) return;
  track.charge(track.now());
  if (!starts) return track.pop();
  Node* node = named_callee(track, Kind::kGarbage, "garbage collection");
  track.count(*node);
  track.push(node, node, &kIdentity, 0);
}

}  // namespace hotstep

// The collector's core as a Python module; record/collector.py describes its functions. It is one
// translation unit so that an event is one function once inlined.
#include <Python.h>
#include <structmember.h>

#include <thread>

#include "capture.h"
#include "methods.h"
#include "places.h"
#include "signal_guard.h"

namespace hotstep {
namespace {

Session& session() {
  Session* current = g_session;
  if (!current) throw std::runtime_error("nothing is being recorded");
  return *current;
}

PyObject* none() { return Py_NewRef(Py_None); }

PyObject* open_session(PyObject* arguments) {
  PyObject* listener;
  long long shortest_call;
  int with_inputs;
  if (!PyArg_ParseTuple(arguments, "OLp", &listener, &shortest_call, &with_inputs)) return nullptr;
  if (g_session) throw std::runtime_error("a recording is already open");
  auto* opened = new Session(std::max<Ticks>(1, shortest_call));
  opened->listener = Py_NewRef(listener);
  opened->with_inputs = with_inputs;
  g_session_number++;
  g_session = opened;
  return none();
}

PyObject* close_session(PyObject*) {
  switch_epoch(false);
  Session* closed = g_session.exchange(nullptr);
  if (!closed) return none();
  // Another thread may be in the middle of an event. If it stays there, the memory is left.
  bool in_own_event = t_slot && t_slot->busy;
  for (int waits = 0; any_thread_busy(); waits++) {
    if (in_own_event || waits == 1000) return none();
    Py_BEGIN_ALLOW_THREADS
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    Py_END_ALLOW_THREADS
  }
  for (Symbol& symbol : closed->symbols) Py_XDECREF(symbol.code);
  for (auto& known : closed->modules) Py_DECREF(known.second.reference);
  Py_DECREF(closed->listener);
  Py_XDECREF(closed->module_type);
  delete closed;
  return none();
}

PyObject* set_cost(PyObject* arguments) {
  int kind;
  long long cost;
  if (!PyArg_ParseTuple(arguments, "iL", &kind, &cost)) return nullptr;
  if (kind < 0 || kind >= static_cast<int>(Kind::kCount)) throw std::out_of_range("no such kind");
  session().cost[kind] = cost;
  return none();
}

PyObject* attach_torch(PyObject* arguments) {
  PyObject *capsule, *module_type, *set_eval_frame;
  if (!PyArg_ParseTuple(arguments, "OO!O", &capsule, &PyType_Type, &module_type, &set_eval_frame))
    return nullptr;
  auto* half = static_cast<const TorchHalf*>(PyCapsule_GetPointer(capsule, "hotstep.TorchHalf"));
  if (!half) return nullptr;
  Py_XSETREF(session().module_type, reinterpret_cast<PyTypeObject*>(Py_NewRef(module_type)));
  Py_XSETREF(g_set_eval_frame, Py_NewRef(set_eval_frame));
  half->connect(&kCoreHalf);
  g_torch = half;
  if (is_on()) g_torch->switch_callback(true, session().with_inputs);
  return none();
}

// The GIL is held throughout, so no fork can come in the middle of torch's switch.
PyObject* switch_recording(PyObject* arguments) {
  int on;
  if (!PyArg_ParseTuple(arguments, "p", &on)) return nullptr;
  Session* current = g_session;
  on = on && current && current->fault.empty();
  switch_epoch(on);
  if (g_torch) g_torch->switch_callback(on && current->module_type, on && current->with_inputs);
  if (on) {
    watch_new_threads();
    with_track([](Track& track) {
      if (!track.knows_frames) seed(track, hotstep_current_frame(PyThreadState_Get()));
    });
    if (raise_program_error()) return nullptr;
  } else {
    if (Track* track = own_track()) {
      if (track->knows_frames && !hook_is_ours()) current->lost_hook = true;
      if (!t_slot->busy) settle(*track);
    }
    unwatch_threads();
  }
  return none();
}

PyObject* read_clocks(PyObject* arguments) {
  int ends_stretch;
  if (!PyArg_ParseTuple(arguments, "p", &ends_stretch)) return nullptr;
  static const PhaseClocks kNever;
  Track* track = own_track();
  if (track && is_on() && !t_slot->busy && !track->hidden) with_track(charge_unless_hidden);
  if (track && ends_stretch) track->other_before_graph = -1;
  if (track && is_on()) close_labels_closed_elsewhere(*track);
  const PhaseClocks& clocks = track ? track->clocks : kNever;
  Ticks now = !track ? ticks() : track->hidden ? track->charged_until : track->now();
  auto n = [](int64_t value) { return static_cast<long long>(value); };
  const Ticks *spent = clocks.spent, *overhead = clocks.overhead;
  return Py_BuildValue("(LLLLLLLLLLL)", n(now), n(spent[1]), n(spent[2]), n(spent[3]), n(spent[4]),
                       n(overhead[0]), n(overhead[1]), n(overhead[2]), n(overhead[3]), n(overhead[4]),
                       n(session().compilations));
}

PyObject* paused_ticks(PyObject*) {
  Track* track = own_track();
  return PyLong_FromLongLong(track ? track->paused : 0);
}

PyObject* cut(PyObject* arguments) {
  int in_step;
  if (!PyArg_ParseTuple(arguments, "p", &in_step)) return nullptr;
  session().ledger.cut(session().nodes, in_step);
  return none();
}

PyObject* keep_step(PyObject* arguments) {
  long slot;
  int with_calls;
  if (!PyArg_ParseTuple(arguments, "lp", &slot, &with_calls)) return nullptr;
  Track* track = own_track();
  session().ledger.keep(slot, with_calls, track ? track->charged_until + track->paused : ticks());
  return none();
}

PyObject* end_step(PyObject* arguments) {
  int steady;
  if (!PyArg_ParseTuple(arguments, "p", &steady)) return nullptr;
  session().ledger.end_step(steady);
  return none();
}

PyObject* follow_calls(PyObject* arguments) {
  int on;
  if (!PyArg_ParseTuple(arguments, "p", &on)) return nullptr;
  Track* track = own_track();
  return as_bytes(session().ledger.follow(on && track ? &track->paused : nullptr));
}

PyObject* forget_steps(PyObject*) { return session().ledger.forget_steps(), none(); }
PyObject* clear(PyObject*) { return clear_measures(session()), none(); }
PyObject* capture_session(PyObject*) { return capture(session()); }

PyObject* fault(PyObject*) {
  std::unique_lock lock(session().mutex);
  std::string text = session().fault;
  lock.unlock();
  return as_text(text);
}

PyObject* stop_for_fault(PyObject* arguments) {
  const char* what;
  if (!PyArg_ParseTuple(arguments, "s", &what)) return nullptr;
  return fail(what), none();
}

PyObject* begin_label(PyObject* arguments) {
  PyObject* name;
  if (!PyArg_ParseTuple(arguments, "U", &name)) return nullptr;
  LabelToken token = label_opens(utf8(name).c_str());
  return Py_BuildValue("(NK)", PyLong_FromVoidPtr(token.owner), static_cast<unsigned long long>(token.number));
}

PyObject* end_label(PyObject* arguments) {
  unsigned long long owner, number;
  if (!PyArg_ParseTuple(arguments, "(KK)", &owner, &number)) return nullptr;
  return label_closes({reinterpret_cast<void*>(owner), number}), none();
}

// In one piece, so that no other thread runs while every object has a reference too many.
PyObject* instances(PyObject* arguments) {
  PyTypeObject* type;
  if (!PyArg_ParseTuple(arguments, "O!", &PyType_Type, &type)) return nullptr;
  Object gc(PyImport_ImportModule("gc")), found(PyList_New(0));
  Object objects(gc && found ? PyObject_CallMethod(gc.get(), "get_objects", nullptr) : nullptr);
  if (!objects) return nullptr;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(objects.get()); i++) {
    PyObject* object = PyList_GET_ITEM(objects.get(), i);
    if (PyType_IsSubtype(Py_TYPE(object), type) && PyList_Append(found.get(), object) < 0) return nullptr;
  }
  return found.release();
}

void hide_thread(const void* identity) {
  with_track([&](Track& track) {
    if (track.top->flags & kMutes) return;
    charge_unless_hidden(track);
    track.hide(identity);
  });
}

// shielded(function, *arguments)
PyObject* call_shielded(PyObject*, PyObject* const* arguments, size_t count, PyObject*) {
  if (PyVectorcall_NARGS(count) < 1) return none();
  uint64_t epoch = g_epoch;
  hide_thread(&epoch);
  Shield shield;
  PyObject* result = PyObject_Vectorcall(arguments[0], arguments + 1, PyVectorcall_NARGS(count) - 1, nullptr);
  shield.lower();
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  with_track([&](Track& track) {
    // A switch put frames on the stack whose returns the shield has hidden.
    if (epoch != g_epoch) return seed(track, hotstep_current_frame(PyThreadState_Get()));
    if (track.top->identity == &epoch) track.pop();
  });
  PyErr_Restore(type, value, traceback);
  return result;
}

PyObject* leave_thread(PyObject*) {
  with_track([](Track& track) {
    settle(track);
    track.knows_frames = true;
  });
  return hide_thread(&g_epoch), none();
}

PyObject* lend_stack(PyObject* arguments) {
  int frames;
  if (!PyArg_ParseTuple(arguments, "i", &frames)) return nullptr;
  return lend_frames(PyThreadState_Get(), frames), none();
}

PyObject* whereabouts(PyObject*) { return whereabouts_capsule(); }
PyObject* read_ticks(PyObject*) { return PyLong_FromLongLong(ticks()); }

PyObject* use_fake_clock(PyObject* arguments) {
  int fake;
  if (!PyArg_ParseTuple(arguments, "p", &fake)) return nullptr;
  g_clock = fake ? Clock::kFake : best_clock();
  g_fake_ticks = 1;
  return none();
}

PyObject* advance_fake_clock(PyObject* arguments) {
  long long elapsed;
  if (!PyArg_ParseTuple(arguments, "L", &elapsed)) return nullptr;
  g_fake_ticks += elapsed;
  return none();
}

PyObject* ticks_are_nanoseconds(PyObject*) { return PyBool_FromLong(g_clock != Clock::kCycles); }

PyMethodDef methods[] = {
    method<open_session>("open"),
    method<close_session>("close"),
    method<set_cost>("set_cost"),
    method<attach_torch>("attach_torch"),
    method<switch_recording>("switch"),
    method<read_clocks>("clocks"),
    method<paused_ticks>("paused_ticks"),
    method<cut>("cut"),
    method<keep_step>("keep_step"),
    method<end_step>("end_step"),
    method<follow_calls>("follow_calls"),
    method<forget_steps>("forget_steps"),
    method<clear>("clear"),
    method<capture_session>("capture"),
    method<fault>("fault"),
    method<stop_for_fault>("fail"),
    method<begin_label>("open_label"),
    method<end_label>("close_label"),
    method<instances>("instances"),
    method<leave_thread>("leave_thread"),
    method<lend_stack>("lend_stack"),
    method<signals::begin>("guard_signals"),
    method<signals::await>("await_signal"),
    method<signals::release>("release_signals"),
    method<signals::finish>("expect_last_save"),
    method<signals::end>("unguard_signals"),
    method<whereabouts>("whereabouts"),
    method<read_ticks>("ticks"),
    method<ticks_are_nanoseconds>("ticks_are_nanoseconds"),
    method<use_fake_clock>("use_fake_clock"),
    method<advance_fake_clock>("advance_fake_clock"),
    {},
};

PyTypeObject* make_callback_type() {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Callback, call), READONLY, nullptr}, {}};
  static PyType_Slot slots[] = {
      {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)}, {Py_tp_members, members}, {}};
  static PyType_Spec spec = {
      "hotstep.Callback", sizeof(Callback), 0,
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  return reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
}

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "hotstep_core", nullptr, -1, methods};

}  // namespace
}  // namespace hotstep

PyMODINIT_FUNC PyInit_hotstep_core() {
  using namespace hotstep;
  if (!(g_callback_type = make_callback_type())) return nullptr;
  pthread_key_create(&g_slot_key, retire_slot);
  pthread_atfork(nullptr, nullptr, forget_after_fork);
  Object module(PyModule_Create(&definition));
  auto add = [&](const char* name, PyObject* value) {
    return PyModule_AddObjectRef(module.get(), name, Object(value).get()) == 0;
  };
  bool complete = module && add("events", event_callbacks()) &&
                  add("on_collection", new_callback(on_collection)) &&
                  add("shielded", new_callback(call_shielded));
  return complete ? module.release() : nullptr;
}

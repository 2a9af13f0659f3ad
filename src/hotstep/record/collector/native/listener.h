// Calls from the collector into the recorder's Python, which the program must not notice.
#pragma once

#include <utility>

#include "threads.h"

namespace hotstep {

// An owned reference.
class Object {
 public:
  explicit Object(PyObject* owned = nullptr) : object_(owned) {}
  Object(Object&& other) noexcept : object_(other.release()) {}
  ~Object() { Py_XDECREF(object_); }
  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_; }

 private:
  PyObject* object_;
};

inline PyObject* g_set_eval_frame = nullptr;  // dynamo's, once torch is loaded

// Until it is lowered, our Python is not traced, not compiled by dynamo and not short of stack. Nor
// does it start a garbage collection, which would run the program's finalizers.
class Shield {
 public:
  Shield() : thread_(PyThreadState_Get()), holds_collections_(hotstep_hold_collections(thread_)) {
    PyThreadState_EnterTracing(thread_);
    hotstep_lend_frames(thread_, kHeadroom);
    if (hotstep_frames_are_intercepted(thread_) && g_set_eval_frame) {
      compiler_ = PyObject_CallOneArg(g_set_eval_frame, Py_None);
      if (!compiler_) PyErr_Clear();
    }
  }

  // Not a destructor, which would also run, without the GIL, when a daemon thread is ended.
  void lower() {
    if (compiler_) {
      PyObject *type, *value, *traceback;
      PyErr_Fetch(&type, &value, &traceback);
      Py_XDECREF(PyObject_CallOneArg(g_set_eval_frame, compiler_));
      Py_DECREF(compiler_);
      PyErr_Restore(type, value, traceback);
    }
    if (holds_collections_) hotstep_release_collections();
    hotstep_lend_frames(thread_, -kHeadroom);
    PyThreadState_LeaveTracing(thread_);
  }

 private:
  static constexpr int kHeadroom = 200;
  PyThreadState* thread_;
  bool holds_collections_;
  PyObject* compiler_ = nullptr;
};

// An exception that is the program's: from its signal handler, from another thread, or the end that
// was asked for.
inline thread_local PyObject* t_program_error = nullptr;
inline std::atomic<int> g_program_errors{0};

// Sets the program's exception, if one is waiting, for a hook to pass on.
inline bool raise_program_error() {
  if (!g_program_errors.load(std::memory_order_relaxed) || !t_program_error) [[likely]]
    return false;
  g_program_errors--;
  Object error(std::exchange(t_program_error, nullptr));
  PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(error.get()));
  PyObject* traceback = PyException_GetTraceback(error.get());
  PyErr_Restore(Py_NewRef(type), error.release(), traceback);
  return true;
}

inline Object take_error() {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback) PyException_SetTraceback(value, traceback);
  Object owned[] = {Object(type), Object(traceback)};
  return Object(value);
}

// The listener deals with its own errors. Any other, and any that interrupts it, is the program's.
inline void keep_program_error(PyObject* listener) {
  Object error = take_error();
  Object handled(PyObject_CallMethod(listener, "handles_error", "O", error.get()));
  if (handled.get() == Py_True) return;
  Object latest = handled ? std::move(error) : take_error();
  if (!t_program_error) g_program_errors++;
  Py_XSETREF(t_program_error, latest.release());
}

// Calls a method of the listener off the clock. The result is empty if it raised.
template <typename... Arguments>
Object notify(ThreadState& thread, const char* method, const char* format, Arguments... arguments) {
  ThreadState::Pause pause(thread);
  Shield shield;
  PyObject* listener = thread.recording.listener;
  PyObject* result = PyObject_CallMethod(listener, method, format, arguments...);
  if (!result) keep_program_error(listener);
  shield.lower();
  return Object(result);
}

// As `notify`, for an answer that is needed even if a signal handler interrupts the first try.
template <typename... Arguments>
long query(ThreadState& thread, const char* method, const char* format, Arguments... arguments) {
  for (int tries = 0; tries < 3; tries++)
    if (Object answer = notify(thread, method, format, arguments...)) return PyLong_AsLong(answer.get());
  throw std::runtime_error("the recorder did not answer");
}

}  // namespace hotstep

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

inline void lend_frames(PyThreadState* thread, int frames) {
#if PY_VERSION_HEX >= 0x030C0000
  thread->py_recursion_remaining += frames;
#else
  thread->recursion_remaining += frames;
#endif
}

inline PyObject* g_set_eval_frame = nullptr;  // dynamo's, once torch is loaded

// While it lives, our Python is not traced, not compiled by dynamo and not short of stack.
class Shield {
 public:
  Shield() : thread_(PyThreadState_Get()) {
    PyThreadState_EnterTracing(thread_);
    lend_frames(thread_, kHeadroom);
    bool replaced = _PyInterpreterState_GetEvalFrameFunc(thread_->interp) != _PyEval_EvalFrameDefault;
    if (replaced && g_set_eval_frame) {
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
    lend_frames(thread_, -kHeadroom);
    PyThreadState_LeaveTracing(thread_);
  }

 private:
  static constexpr int kHeadroom = 200;
  PyThreadState* thread_;
  PyObject* compiler_ = nullptr;
};

// An exception that is the program's: from its signal handler, or the end that was asked for.
inline thread_local PyObject* t_program_error = nullptr;
inline std::atomic<int> g_program_errors{0};

// Sets the program's exception, if one is waiting, for a hook to pass on.
inline bool raise_program_error() {
  if (!g_program_errors.load(std::memory_order_relaxed) || !t_program_error) [[likely]]
    return false;
  g_program_errors--;
  Object error(std::exchange(t_program_error, nullptr));
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error.get());
  return true;
}

inline void sort_out_error(PyObject* listener) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback) PyException_SetTraceback(value, traceback);
  Object owned[] = {Object(type), Object(traceback)}, error(value);
  Object ours(PyObject_CallMethod(listener, "takes_blame", "O", value));
  if (!ours) {
    PyErr_Clear();
    fail("the recorder could not report an error");
  } else if (ours.get() != Py_True && !t_program_error) {
    t_program_error = error.release();
    g_program_errors++;
  }
}

// Calls a method of the listener off the clock. The result is empty if it raised.
template <typename... Arguments>
Object tell(Track& track, const char* method, const char* format, Arguments... arguments) {
  Track::Pause pause(track);
  Shield shield;
  PyObject* listener = track.session.listener;
  PyObject* result = PyObject_CallMethod(listener, method, format, arguments...);
  if (!result) sort_out_error(listener);
  shield.lower();
  return Object(result);
}

// As `tell`, for an answer that is needed even if a signal handler interrupts the first try.
template <typename... Arguments>
long ask(Track& track, const char* method, const char* format, Arguments... arguments) {
  for (int tries = 0; tries < 3; tries++)
    if (Object answer = tell(track, method, format, arguments...)) return PyLong_AsLong(answer.get());
  throw std::runtime_error("the recorder did not answer");
}

}  // namespace hotstep

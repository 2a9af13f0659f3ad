// Holds SIGINT and SIGTERM back until the profile is saved, and then delivers them. It works below
// Python's signal module, which goes on showing the program its own handlers. A watchdog that never
// takes the GIL delivers them anyway if the save does not come.
#pragma once

#include <Python.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace hotstep::signals {

using namespace std::chrono_literals;
using Time = std::chrono::steady_clock;

constexpr auto kLookEvery = 50ms;   // for a handler that the program has installed over ours
constexpr auto kWaitForGil = 2s;    // a C call may hold it for ever
constexpr auto kWaitForSave = 8s;

struct Guarded {
  int number;
  struct sigaction previous = {};
  std::atomic<bool> held{false}, passes{false};
};

inline Guarded g_guarded[] = {{SIGINT}, {SIGTERM}};

// Made anew for each recording and never freed: a forked child or a late handler may still see it.
struct Guard {
  pid_t process = getpid();
  void (*pythons_handler)(int) = nullptr;
  std::thread watchdog;
  std::mutex mutex;
  std::condition_variable changed;
  bool taken_up = false, finishing = false, ended = false;
#ifdef __linux__
  sem_t alarm;
  Guard() { sem_init(&alarm, 0, 0); }
  void ring() { sem_post(&alarm); }
  void doze() {
    auto until = (std::chrono::system_clock::now() + kLookEvery).time_since_epoch() / 1ns;
    timespec deadline{until / 1'000'000'000, until % 1'000'000'000};
    sem_timedwait(&alarm, &deadline);
  }
#else
  void ring() {}
  void doze() { std::this_thread::sleep_for(kLookEvery); }
#endif
};

inline std::atomic<Guard*> g_guard{nullptr};

inline int held_signal() {
  for (Guarded& guarded : g_guarded)
    if (guarded.held) return guarded.number;
  return 0;
}

inline bool is_importing() {
  for (PyFrameObject* frame = PyEval_GetFrame(); frame;) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    bool found = !PyUnicode_CompareWithASCIIString(code->co_filename, "<frozen importlib._bootstrap>");
    Py_DECREF(code);
    if (found) return true;
    Py_XDECREF(frame = PyFrame_GetBack(frame));  // a running frame is kept alive by its thread
  }
  return false;
}

// Keeps the program from running on past its signal. An import holds locks that the save may need.
inline int pause_main_thread() {
  Guard* guard = g_guard;
  if (!guard || is_importing()) return 0;
  Py_BEGIN_ALLOW_THREADS
  std::unique_lock lock(guard->mutex);
  guard->changed.wait_for(lock, kWaitForSave, [&] { return !held_signal() || guard->finishing; });
  lock.unlock();
  Py_END_ALLOW_THREADS
  return PyErr_CheckSignals();
}

// One at a time: the program's handler runs inside the call, and a traced Python 3.11 spins for
// ever if another is pending meanwhile.
inline std::atomic<bool> g_pause_asked{false};

inline void ask_for_pause() {
  auto pause = [](void*) {
    int result = pause_main_thread();
    g_pause_asked = false;
    return result;
  };
  if (!g_pause_asked.exchange(true) && Py_AddPendingCall(pause, nullptr) < 0) g_pause_asked = false;
}

inline void act_as_before(Guarded& guarded) {
  if (guarded.previous.sa_handler != SIG_DFL) return guarded.previous.sa_handler(guarded.number);
  sigaction(guarded.number, &guarded.previous, nullptr);
  kill(getpid(), guarded.number);
}

inline void on_signal(int number, siginfo_t* information, void*) {
  int error = errno;
  Guarded& guarded = g_guarded[number == SIGTERM];
  Guard* guard = g_guard;
  // A second one is from somebody who will not wait, and is acted on at once.
  if (!guard || guard->process != getpid() || guarded.passes || guarded.held.exchange(true)) {
    act_as_before(guarded);
    guarded.passes = false;
  } else {
    // A program that signals itself expects the effect before its next line.
    if (information && information->si_pid == getpid()) ask_for_pause();
    guard->ring();
  }
  errno = error;
}

inline bool is_wrapped(const Guarded& guarded) {
  struct sigaction now;
  return !sigaction(guarded.number, nullptr, &now) && now.sa_sigaction == on_signal;
}

// Only the default and Python's handler are wrapped. A C library's may itself call ours.
inline void wrap(Guard& guard, Guarded& guarded) {
  auto is_plain = [&](const struct sigaction& action) {
    return action.sa_handler == SIG_DFL || action.sa_handler == guard.pythons_handler;
  };
  struct sigaction found, ours = {};
  if (sigaction(guarded.number, nullptr, &found) || !is_plain(found)) return;
  guarded.previous = found;
  guarded.passes = false;
  ours.sa_sigaction = on_signal;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK | (found.sa_handler == SIG_DFL ? SA_RESTART : found.sa_flags & SA_RESTART);
  sigaction(guarded.number, &ours, &found);
  // The program may have installed another in between.
  if (is_plain(found)) guarded.previous = found;
  else sigaction(guarded.number, &found, nullptr);
}

inline void unwrap() {
  for (Guarded& guarded : g_guarded)
    if (is_wrapped(guarded)) sigaction(guarded.number, &guarded.previous, nullptr);
}

// With the guard's mutex.
inline void deliver(Guard& guard) {
  for (Guarded& guarded : g_guarded) {
    if (!guarded.held) continue;
    // A real signal also interrupts the main thread's system call. Our handler lets it pass.
    guarded.passes = is_wrapped(guarded);
    struct sigaction now;
    sigaction(guarded.number, nullptr, &now);
    bool has_had_it = !guarded.passes && now.sa_handler != SIG_DFL && now.sa_handler != SIG_IGN &&
                      now.sa_handler != guard.pythons_handler;  // a C library's, which called ours
    if (has_had_it) act_as_before(guarded);
    else kill(getpid(), guarded.number);
    // Another thread may be the one to take it, and the paused one must find it there.
    for (int waits = 0; guarded.passes && waits < 100; waits++) std::this_thread::sleep_for(1ms);
    guarded.held = false;
  }
  guard.taken_up = false;
  guard.changed.notify_all();
}

inline void watch(Guard& guard) {
  for (;; guard.doze()) {
    std::unique_lock lock(guard.mutex);
    if (guard.ended) return;
    if (held_signal()) {
      ask_for_pause();
      guard.changed.notify_all();
      auto since = Time::now();
      auto is_over = [&] { return !held_signal() || guard.ended; };
      if (guard.changed.wait_until(lock, since + kWaitForGil, is_over)) continue;
      if (guard.taken_up || guard.finishing)
        if (guard.changed.wait_until(lock, since + kWaitForSave, is_over)) continue;
      deliver(guard);
    }
    for (Guarded& guarded : g_guarded) wrap(guard, guarded);
  }
}

inline void forget_after_fork() {
  if (!g_guard.exchange(nullptr)) return;
  unwrap();
  for (Guarded& guarded : g_guarded) guarded.held = guarded.passes = false;
}

// guard_signals(number): Python handles that signal, which shows the address of its C handler.
inline PyObject* begin(PyObject* arguments) {
  int handled;
  if (!PyArg_ParseTuple(arguments, "i", &handled)) return nullptr;
  static int registered = pthread_atfork(nullptr, nullptr, forget_after_fork);
  static void (*pythons_handler)(int) = nullptr;
  struct sigaction action;
  if (!pythons_handler && handled && !sigaction(handled, nullptr, &action) && action.sa_handler != SIG_IGN &&
      !(action.sa_flags & SA_SIGINFO))
    pythons_handler = action.sa_handler;
  auto* guard = new Guard;
  guard->pythons_handler = pythons_handler;
  std::lock_guard lock(guard->mutex);
  guard->watchdog = std::thread(watch, std::ref(*guard));
  g_guard = guard;
  for (Guarded& guarded : g_guarded) wrap(*guard, guarded);
  Py_RETURN_NONE;
}

// await_signal(seconds): the number of a signal that is being held, or 0.
inline PyObject* await(PyObject* arguments) {
  double seconds;
  if (!PyArg_ParseTuple(arguments, "d", &seconds)) return nullptr;
  Guard* guard = g_guard;
  if (!guard) return PyLong_FromLong(0);
  Py_BEGIN_ALLOW_THREADS
  std::unique_lock lock(guard->mutex);
  guard->changed.wait_for(lock, std::chrono::duration<double>(seconds),
                          [&] { return held_signal() || guard->finishing; });
  lock.unlock();
  Py_END_ALLOW_THREADS
  std::lock_guard lock(guard->mutex);
  int number = held_signal();
  guard->taken_up = number;
  return PyLong_FromLong(number);
}

inline PyObject* release(PyObject*) {
  if (Guard* guard = g_guard) {
    std::lock_guard lock(guard->mutex);
    deliver(*guard);
  }
  Py_RETURN_NONE;
}

// From here the main thread does the saving, so it is no longer paused. Ends `await`.
inline PyObject* finish(PyObject*) {
  if (Guard* guard = g_guard) {
    std::lock_guard lock(guard->mutex);
    guard->finishing = true;
    guard->changed.notify_all();
  }
  Py_RETURN_NONE;
}

inline PyObject* end(PyObject*) {
  Guard* guard = g_guard.exchange(nullptr);
  if (!guard) Py_RETURN_NONE;
  {
    std::lock_guard lock(guard->mutex);
    guard->ended = guard->finishing = true;
    unwrap();
    deliver(*guard);
  }
  guard->ring();
  guard->watchdog.join();
  Py_RETURN_NONE;
}

}  // namespace hotstep::signals

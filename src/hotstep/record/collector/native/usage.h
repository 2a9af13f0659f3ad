// What the system has counted for the calling thread. It is all 0 where the system does not say.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <utility>

namespace hotstep {

struct ThreadUsage {
  int64_t cpu_ns = 0, system_ns = 0, page_faults = 0, preempted_ns = 0;
};

inline rusage thread_rusage() {
  rusage usage{};
#ifdef RUSAGE_THREAD
  getrusage(RUSAGE_THREAD, &usage);
#endif
  return usage;
}

inline int64_t page_faults_in(const rusage& usage) { return usage.ru_minflt + usage.ru_majflt; }

inline ThreadUsage thread_usage() {
  static thread_local long switches = -1;
  static thread_local long long preempted = 0;
  timespec cpu{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
  rusage usage = thread_rusage();
  // The file takes microseconds to read, and changes only when the thread has been off its CPU.
  if (long now = usage.ru_nvcsw + usage.ru_nivcsw; std::exchange(switches, now) != now) {
    if (int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC); file >= 0) {
      if (char text[80] = {}; read(file, text, sizeof text - 1) > 0) std::sscanf(text, "%*s %lld", &preempted);
      close(file);
    }
  }
  int64_t system = usage.ru_stime.tv_sec * 1'000'000'000 + usage.ru_stime.tv_usec * 1000;
  return {cpu.tv_sec * 1'000'000'000 + cpu.tv_nsec, system, page_faults_in(usage), preempted};
}

}  // namespace hotstep

// A value that one thread writes while others may read it. It compiles to plain loads and stores.
#pragma once

#include <atomic>

namespace hotstep {

template <typename T>
class Relaxed {
 public:
  Relaxed(T value = T()) : value_(value) {}
  operator T() const { return value_.load(std::memory_order_relaxed); }
  T operator->() const { return *this; }
  void operator=(T value) { value_.store(value, std::memory_order_relaxed); }
  void operator+=(T more) { *this = *this + more; }

 private:
  std::atomic<T> value_;
};

}  // namespace hotstep

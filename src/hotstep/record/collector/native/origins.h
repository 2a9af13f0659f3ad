// Which node made each of a thread's recent autograd nodes. torch numbers them in sequence per
// thread, so the numbers that appear while an operator is innermost are that operator's.
#pragma once

#include <cstdlib>
#include <memory>

#include "tree.h"

namespace hotstep {

class Origins {
 public:
  std::atomic<uint64_t> thread{0};  // torch's number for it; 0 until it has run an operator

  // Earlier numbers were not watched.
  void restart(uint64_t torch_thread, int64_t sequence) {
    first_ = sequence;
    next_ = sequence;
    thread = torch_thread;
  }

  int64_t next() const { return next_; }

  // Gives `maker` the numbers that have no maker yet, up to but without `sequence`.
  void assign(Node& maker, int64_t sequence) {
    if (!ring_) ring_.reset(static_cast<Relaxed<uint32_t>*>(std::calloc(kSize, sizeof(uint32_t))));
    if (!ring_) throw std::bad_alloc();
    maker.graph_nodes += sequence - next_;
    for (int64_t n = std::max<int64_t>(next_, sequence - kSize); n < sequence; n++)
      ring_[n % kSize] = maker.id;
    next_.store(sequence, std::memory_order_release);
  }

  uint32_t maker_of(int64_t sequence) const {
    int64_t next = next_.load(std::memory_order_acquire);
    bool remembered = sequence >= first_ && sequence < next && next - sequence <= kSize;
    return remembered ? uint32_t{ring_[sequence % kSize]} : kNoNode;
  }

 private:
  static constexpr int64_t kSize = 1 << 20;
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };
  // From calloc, so pages cost nothing until used.
  std::unique_ptr<Relaxed<uint32_t>[], Free> ring_;
  std::atomic<int64_t> first_{0}, next_{0};
};

}  // namespace hotstep

// The most that each of torch's allocators has handed out at once, and where that was reached.
#pragma once

#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/api/include/torch/version.h>

#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>

#include "node_lookup.h"

namespace hotstep {

inline const NodeLookup* g_lookup = nullptr;

struct Peak {
  int64_t bytes = 0, node = kNowhere;

  // A peak that an unrecorded step reached gets its place when a recorded one equals it.
  void offer(int64_t level, const void* operator_identity = nullptr) {
    if (level > bytes || (level == bytes && node == kNowhere))
      *this = {level, g_lookup->running_node(operator_identity)};
  }
};

struct DevicePeak : Peak {
  int64_t allocators_peak = -1;  // at the last look

  // The allocator's own peak tells of this operator only if it has moved.
  void look(int64_t current, int64_t peak, const void* operator_identity) {
    int64_t before = std::exchange(allocators_peak, peak);
    offer(before >= 0 && before != peak ? peak : current, operator_identity);
  }
};

struct Usage {
  std::mutex mutex;
  std::unordered_map<void*, size_t> blocks;
  int64_t live = 0;
  Peak host;
  std::map<int, DevicePeak> devices;

  void add(void* block, size_t size) {
    size_t& known = blocks[block];
    live += static_cast<int64_t>(size) - static_cast<int64_t>(std::exchange(known, size));
  }
};

// Never destroyed, since blocks outlive the recording and even static destructors.
inline Usage* g_usage = new Usage;
inline std::atomic<bool> g_counting{false};

// The CPU's allocator keeps no statistics, so this one stands in front of it. A block's context
// stays its address, which `raw_allocate` relies on, so sizes are kept in a table.
class CountingAllocator final : public c10::Allocator {
 public:
  // False if the program has an allocator of its own, which is left alone.
  static bool install() {
    if (c10::GetCPUAllocator() == inner() && inner()->raw_deleter()) c10::SetCPUAllocator(self());
    return c10::GetCPUAllocator() == self();
  }

  static void uninstall() {
    if (c10::GetCPUAllocator() == self()) c10::SetCPUAllocator(inner());
  }

  // Counts a block that was handed out before the recording began.
  static void adopt(c10::StorageImpl& storage) {
    c10::DataPtr& block = storage._mutable_data_ptr_no_checks();
    if (!block || block.get() != block.get_context()) return;
    if (block.get_deleter() != release && !block.compare_exchange_deleter(inner()->raw_deleter(), release))
      return;
    std::lock_guard lock(g_usage->mutex);
    g_usage->add(block.get(), storage.nbytes());
    g_usage->host = {g_usage->live};
  }

  c10::DataPtr allocate(size_t size) override {
    c10::DataPtr block = inner()->allocate(size);
    if (!g_counting || !block || !block.compare_exchange_deleter(inner()->raw_deleter(), release))
      return block;
    std::lock_guard lock(g_usage->mutex);
    g_usage->add(block.get(), size);
    g_usage->host.offer(g_usage->live);
    return block;
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }

  void copy_data(void* to, const void* from, size_t size) const override {
    inner()->copy_data(to, from, size);
  }

 private:
  static c10::Allocator* inner() { return c10::GetDefaultCPUAllocator(); }
  static c10::Allocator* self() {
    static auto* only = new CountingAllocator;
    return only;
  }

  static void release(void* block) {
    if (g_counting) {
      std::lock_guard lock(g_usage->mutex);
      if (auto known = g_usage->blocks.extract(block)) g_usage->live -= known.mapped();
    }
    inner()->raw_deleter()(block);
  }
};

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 9

// Reads the caching allocator's counters, which are on the host: nothing is reset or waited for.
inline void look_at_device(const at::RecordFunction& function, at::ObserverContext*) {
  if (!g_counting) return;
  try {
    auto* allocator = dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(c10::kCUDA));
    if (!allocator || !allocator->initialized()) return;
    // Most devices of a machine are another rank's, so those that hold nothing get a rare look.
    constexpr unsigned kLooksBetweenSurveys = 256;
    static thread_local unsigned looks = 0;
    static std::atomic<uint64_t> in_use{0};
    bool surveys = !in_use || looks++ % kLooksBetweenSurveys == 0;
    int devices = std::min<int>(64, c10::impl::getDeviceGuardImpl(c10::kCUDA)->deviceCount());
    for (int device = 0; device < devices; device++) {
      if (!surveys && !(in_use >> device & 1)) continue;
      auto bytes = allocator->getDeviceStats(device).allocated_bytes[0];
      if (!bytes.peak) continue;
      in_use |= uint64_t{1} << device;
      std::lock_guard lock(g_usage->mutex);
      g_usage->devices[device].look(bytes.current, bytes.peak, &function);
    }
  } catch (const std::exception&) {
    // An allocator without statistics has no peak.
  }
}

inline void watch_device(bool on) {
  static at::CallbackHandle handle = 0;
  if (on && !handle) handle = at::addGlobalCallback(at::RecordFunctionCallback(nullptr, look_at_device));
  if (!handle) return;
  if (!on) {
    std::lock_guard lock(g_usage->mutex);
    for (auto& device : g_usage->devices) device.second.allocators_peak = -1;
  }
  on ? at::reenableCallback(handle) : at::disableCallback(handle);
  at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION);  // as switch_callback, for forks
}

#else

// These releases give the statistics only through CUDA's headers; Python reads them once a step.
inline void watch_device(bool) {}

#endif

}  // namespace hotstep

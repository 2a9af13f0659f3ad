// What --memory needs from inside torch; probes/memory.py describes its functions. It is a library
// of its own so that other recordings neither build nor load it.
#include <Python.h>
#include <pthread.h>

#include "methods.h"
#include "peaks.h"
#include "saved_tensors.h"

namespace hotstep {
namespace {

PyObject* stop(PyObject*) {
  g_counting = false;
  watch_device(false);
  CountingAllocator::uninstall();
  std::lock_guard lock(g_usage->mutex);
  g_usage->blocks = {};
  Py_RETURN_NONE;
}

PyObject* start(PyObject* capsule) {
  g_lookup = static_cast<const NodeLookup*>(PyCapsule_GetPointer(capsule, kNodeLookupName));
  if (!g_lookup) return nullptr;
  {
    std::lock_guard lock(g_usage->mutex);
    g_usage->blocks.clear();
    g_usage->devices.clear();
    g_usage->live = 0;
    g_usage->host = {};
  }
  g_counting = true;
  return PyBool_FromLong(CountingAllocator::install());
}

// Takes a tensor's `_cdata`.
PyObject* adopt(PyObject* address) {
  auto* tensor = static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(address));
  if (!tensor) return nullptr;
  auto* meta = static_cast<torch::autograd::AutogradMeta*>(tensor->autograd_meta());
  for (c10::TensorImpl* one : {tensor, meta ? meta->grad_.unsafeGetTensorImpl() : tensor})
    if (const c10::Storage& storage = one->unsafe_storage())
      CountingAllocator::adopt(*storage.unsafeGetStorageImpl());
  Py_RETURN_NONE;
}

PyObject* switch_device(PyObject* on) {
  watch_device(on == Py_True);
  Py_RETURN_NONE;
}

PyObject* peaks(PyObject*) {
  std::unique_lock lock(g_usage->mutex);
  std::map<int, Peak> found(g_usage->devices.begin(), g_usage->devices.end());
  found[-1] = g_usage->host;
  lock.unlock();  // making an object can free a tensor
  PyObject* list = PyList_New(0);
  for (auto [device, peak] : found) {
    PyObject* row = Py_BuildValue("(iLL)", device, static_cast<long long>(peak.bytes), static_cast<long long>(peak.node));
    if (list && (!row || PyList_Append(list, row) < 0)) Py_CLEAR(list);
    Py_XDECREF(row);
  }
  return list;
}

PyObject* thread_of(PyObject* object) {
  torch::autograd::Node* node = native_node(object);
  return PyLong_FromUnsignedLongLong(node ? node->thread_id() : 0);
}

PyObject* maker_of(PyObject* arguments) {
  unsigned long long thread, sequence;
  if (!PyArg_ParseTuple(arguments, "KK", &thread, &sequence)) return nullptr;
  return PyLong_FromLongLong(g_lookup->graph_node_maker(thread, static_cast<int64_t>(sequence)));
}

PyMethodDef methods[] = {
    method<start>("start", METH_O),
    method<stop>("stop", METH_NOARGS),
    method<adopt>("adopt", METH_O),
    method<switch_device>("watch_device", METH_O),
    method<peaks>("peaks", METH_NOARGS),
    method<describe_saved>("describe_saved", METH_O),
    method<hooks_of>("hooks_of", METH_O),
    method<wrapped_node>("wrapped_node", METH_O),
    method<thread_of>("thread_of", METH_O),
    method<maker_of>("maker_of"),
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "hotstep_memory", nullptr, -1, methods};

// Another thread may have held the lock at the fork.
void forget_after_fork() {
  g_counting = false;
  g_usage = new Usage;
}

}  // namespace
}  // namespace hotstep

PyMODINIT_FUNC PyInit_hotstep_memory() {
  pthread_atfork(nullptr, nullptr, hotstep::forget_after_fork);
  return PyModule_Create(&hotstep::definition);
}

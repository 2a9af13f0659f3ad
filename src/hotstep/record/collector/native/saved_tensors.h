// Looks at what autograd has saved without unpacking it, which would run the program's hooks and
// recompute its checkpoints.
#pragma once

#include <torch/csrc/autograd/functions/tensor.h>
#include <torch/csrc/autograd/python_cpp_function.h>
#include <torch/csrc/autograd/python_saved_variable_hooks.h>
#include <torch/csrc/autograd/saved_variable.h>

// The build turns access control off: older releases have no accessor for any of these members.
namespace hotstep {

using torch::autograd::SavedVariable;

// Not pybind11's cast, whose registry of types is not shared between compilers' versions.
inline SavedVariable* saved_variable(PyObject* object) {
  auto* instance = reinterpret_cast<pybind11::detail::instance*>(object);
  if (!std::string_view(Py_TYPE(object)->tp_name).ends_with("SavedTensor") || !instance->simple_layout)
    throw std::invalid_argument("this is no saved tensor");
  return static_cast<SavedVariable*>(instance->simple_value_holder[0]);
}

// Null for a Python function's node.
inline torch::autograd::Node* native_node(PyObject* object) {
  using torch::autograd::THPCppFunction;
  if (Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE) return nullptr;
  if (Py_TYPE(object)->tp_basicsize != sizeof(THPCppFunction)) return nullptr;
  return reinterpret_cast<THPCppFunction*>(object)->cdata.get();
}

inline bool is_parameter(const at::Tensor& tensor) {
  const at::TensorBase& base = tensor.is_view() ? tensor._base() : tensor;
  const auto* meta = torch::autograd::impl::get_autograd_meta(base);
  return meta && meta->requires_grad_ && !meta->grad_fn_;
}

// (storage, bytes, is a parameter's) for a plain tensor, True for any other, and None for nothing.
inline PyObject* describe_tensor(const at::Tensor& tensor) {
  // A Python number that an operator was given is no tensor to saved_tensors_hooks either.
  if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number()) Py_RETURN_NONE;
  constexpr c10::DispatchKeySet kWrappers({c10::DispatchKey::Python, c10::DispatchKey::FuncTorchBatched,
                                           c10::DispatchKey::FuncTorchGradWrapper});
  if (!tensor.has_storage() || tensor.key_set().has_any(kWrappers)) Py_RETURN_TRUE;
  c10::StorageImpl* storage = tensor.storage().unsafeGetStorageImpl();
  return Py_BuildValue("(NKO)", PyLong_FromVoidPtr(storage), static_cast<unsigned long long>(storage->nbytes()),
                       is_parameter(tensor) ? Py_True : Py_False);
}

inline PyObject* describe_saved(PyObject* object) { return describe_tensor(saved_variable(object)->data_); }

// (the unpack hook, what the pack hook returned), or None.
inline PyObject* hooks_of(PyObject* object) {
  auto* hooks = saved_variable(object)->hooks_.get();
  if (!hooks || !std::strstr(typeid(*hooks).name(), "PySavedVariableHooks")) Py_RETURN_NONE;
  auto* python = static_cast<torch::autograd::PySavedVariableHooks*>(hooks);
  return PyTuple_Pack(2, python->unpack_hook_, python->data_ ? python->data_ : Py_None);
}

// An in-place operator on a view hides its node inside a CopySlices.
inline PyObject* wrapped_node(PyObject* object) {
  auto* node = dynamic_cast<torch::autograd::CopySlices*>(native_node(object));
  if (!node) Py_RETURN_NONE;
  return torch::autograd::functionToPyObject(node->fn);
}

}  // namespace hotstep

// Names Python functions and built-ins, and identifies modules. All of it needs the GIL.
#pragma once

#include "listener.h"

namespace hotstep {

inline std::string utf8(PyObject* text) {
  Object bytes(text && PyUnicode_Check(text) ? PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass") : nullptr);
  if (bytes) return PyBytes_AS_STRING(bytes.get());
  PyErr_Clear();
  return "?";
}

struct Classification {
  Role role;
  Author author;
  Phase begins;
};

inline Classification classify(ThreadState& thread, PyCodeObject* code) {
  long packed = query(thread, "classify", "(O)", code);  // a byte each
  return {static_cast<Role>(packed), static_cast<Author>(packed >> 8), static_cast<Phase>(packed >> 16)};
}

inline Symbol* function_symbol(ThreadState& thread, PyCodeObject* code) {
  Recording& recording = thread.recording;
  if (auto found = recording.functions.find(code); found != recording.functions.end())
    return found->second;
  auto [role, author, begins] = classify(thread, code);
  if (recording.functions.size() >= kSymbolLimit && role <= Role::kMethod)
    return recording.named(Kind::kPython, "(other functions)");
  // Another thread may have added it while the listener ran.
  if (!recording.functions.contains(code)) {
    Symbol symbol{0, Kind::kPython, role, author, begins, code, utf8(code->co_qualname)};
    recording.functions[code] = recording.add_symbol(symbol, utf8(code->co_filename), code->co_firstlineno);
    recording.codes.push_back(Py_NewRef(code));
  }
  return recording.functions[code];
}

// As cProfile names it, so that the two can be compared.
inline std::string builtin_name(PyObject* callable, PyMethodDef* definition) {
  if (!PyCFunction_Check(callable)) return utf8(Object(PyObject_Repr(callable)).get());
  auto* function = reinterpret_cast<PyCFunctionObject*>(callable);
  std::string name = definition->ml_name;
  PyObject* module = function->m_module;
  std::string prefix = module && PyUnicode_Check(module) ? utf8(module) + "." : "";
  if (!function->m_self) return "<" + (prefix == "builtins." ? "" : prefix) + name + ">";

  Object key(PyUnicode_FromString(definition->ml_name));
  PyObject* bases = Py_TYPE(function->m_self)->tp_mro;
  for (Py_ssize_t i = 0; key && bases && i < PyTuple_GET_SIZE(bases); i++) {
    auto* base = reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(bases, i));
    PyObject* found = _PyType_Lookup(base, key.get());
    if (found && Py_IS_TYPE(found, &PyMethodDescr_Type) &&
        reinterpret_cast<PyMethodDescrObject*>(found)->d_method == definition)
      return utf8(Object(PyObject_Repr(found)).get());
  }
  if (!key) PyErr_Clear();
  return "<built-in method " + prefix + name + ">";
}

inline Symbol* builtin_symbol(ThreadState& thread, PyObject* callable, PyMethodDef* definition) {
  Recording& recording = thread.recording;
  if (auto found = recording.functions.find(definition); found != recording.functions.end())
    return found->second;
  std::string name = builtin_name(callable, definition);
  if (recording.functions.size() >= kSymbolLimit) return recording.named(Kind::kBuiltin, name);
  Role role = name.find(recording.names.run_backward) != name.npos ? Role::kEngine : Role::kPlain;
  Symbol* symbol = recording.add_symbol({.kind = Kind::kBuiltin, .role = role, .address = definition, .name = name});
  return recording.functions[definition] = symbol;
}

inline bool refers_to(PyObject* reference, PyObject* object) {
  return reinterpret_cast<PyWeakReference*>(reference)->wr_object == object;
}

inline int32_t module_id(ThreadState& thread, PyObject* module) {
  Recording& recording = thread.recording;
  auto found = recording.modules.find(module);
  if (found != recording.modules.end() && refers_to(found->second.reference, module)) [[likely]]
    return found->second.id;

  int32_t id = query(thread, "identify", "(O)", module);
  PyObject* reference = PyWeakref_NewRef(module, nullptr);
  if (!reference) return PyErr_Clear(), id;
  if (recording.modules.size() > 2 * recording.modules_after_purge + 1024) {
    std::erase_if(recording.modules, [](auto& known) {
      if (refers_to(known.second.reference, known.first)) return false;
      Py_DECREF(known.second.reference);
      return true;
    });
    recording.modules_after_purge = recording.modules.size();
  }
  KnownModule& known = recording.modules[module];
  Py_XDECREF(known.reference);
  known = {reference, id};
  return id;
}

}  // namespace hotstep

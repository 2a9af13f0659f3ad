// Names Python functions and built-ins, and identifies modules. All of it needs the GIL.
#pragma once

#include "listener.h"

namespace hotstep {

inline std::string utf8(PyObject* text) {
  Object bytes(text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : nullptr);
  if (bytes) return PyBytes_AS_STRING(bytes.get());
  PyErr_Clear();
  return "?";
}

struct Classification {
  Role role;
  Author author;
};

inline Classification classify(Track& track, PyCodeObject* code) {
  long both = ask(track, "classify", "(O)", code);
  return {static_cast<Role>(both >> 2), static_cast<Author>(both & 3)};
}

inline Symbol* function_symbol(Track& track, PyCodeObject* code) {
  Session& session = track.session;
  if (auto found = session.functions.find(code); found != session.functions.end())
    return found->second;
  auto [role, author] = classify(track, code);
  if (session.functions.size() >= kSymbolLimit && role <= Role::kMethod)
    return session.named(Kind::kPython, "(other functions)");
  // Another thread may have added it while the listener ran.
  Symbol*& symbol = session.functions[code];
  if (!symbol) {
    Py_INCREF(code);
    symbol = session.add_symbol({0, Kind::kPython, role, author, code, code});
  }
  return symbol;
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

inline Symbol* builtin_symbol(Track& track, PyObject* callable, PyMethodDef* definition) {
  Session& session = track.session;
  if (auto found = session.functions.find(definition); found != session.functions.end())
    return found->second;
  std::string name = builtin_name(callable, definition);
  if (session.functions.size() >= kSymbolLimit) return session.named(Kind::kBuiltin, name);
  return session.functions[definition] =
             session.add_symbol({.kind = Kind::kBuiltin, .address = definition, .name = name});
}

inline bool refers_to(PyObject* reference, PyObject* object) {
  return reinterpret_cast<PyWeakReference*>(reference)->wr_object == object;
}

inline int32_t module_id(Track& track, PyObject* module) {
  Session& session = track.session;
  auto found = session.modules.find(module);
  if (found != session.modules.end() && refers_to(found->second.reference, module)) [[likely]]
    return found->second.id;

  int32_t id = ask(track, "identify", "(O)", module);
  PyObject* reference = PyWeakref_NewRef(module, nullptr);
  if (!reference) return PyErr_Clear(), id;
  if (session.modules.size() > 2 * session.modules_after_purge + 1024) {
    std::erase_if(session.modules, [](auto& known) {
      if (refers_to(known.second.reference, known.first)) return false;
      Py_DECREF(known.second.reference);
      return true;
    });
    session.modules_after_purge = session.modules.size();
  }
  KnownModule& known = session.modules[module];
  Py_XDECREF(known.reference);
  known = {reference, id};
  return id;
}

}  // namespace hotstep

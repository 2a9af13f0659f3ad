// A function as an entry of a Python module's table, with C++ exceptions raised in Python.
#pragma once

#include <Python.h>

#include <exception>

namespace hotstep {

template <PyObject* (*function)(PyObject*)>
PyMethodDef method(const char* name, int convention = METH_VARARGS) {
  auto guarded = [](PyObject*, PyObject* argument) -> PyObject* {
    try {
      return function(argument);
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
      return nullptr;
    }
  };
  return {name, guarded, convention, nullptr};
}

}  // namespace hotstep

// An operator's inputs as JSON: a tensor is its shape, and anything else is [], as in
// torch.profiler. No tensor's values are read.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <charconv>
#include <string>

namespace hotstep {

template <typename Items, typename Append>
void append_list(std::string& text, const Items& items, Append append) {
  text += '[';
  bool first = true;
  for (const auto& item : items) {
    if (!std::exchange(first, false)) text += ", ";
    append(item);
  }
  text += ']';
}

inline void append_number(std::string& text, int64_t number) {
  char digits[24];
  text.append(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
}

inline void append_shape(std::string& text, const c10::IValue& value) {
  constexpr size_t kLongestList = 30;
  if (value.isTensorList() && value.toListRef().size() <= kLongestList)
    return append_list(text, value.toListRef(), [&](auto& item) { append_shape(text, item); });
  c10::IntArrayRef sizes;
  if (value.isTensor()) {
    // Asking a nested or symbolic tensor, or a subclass that answers in Python, could raise.
    const at::Tensor& tensor = value.toTensor();
    if (tensor.defined() && !tensor.is_nested() &&
        !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides())
      sizes = tensor.unsafeGetTensorImpl()->sizes_default();
  }
  append_list(text, sizes, [&](int64_t size) { append_number(text, size); });
}

// As in a trace's "Concrete Inputs": whole numbers, truth values and lists of them, in quotes.
inline void append_value(std::string& text, const c10::IValue& value) {
  if (value.isBool())
    text += value.toBool() ? "True" : "False";
  else if (value.isInt())
    append_number(text, value.toInt());
  else if (value.isList() && !value.isTensorList())
    append_list(text, value.toListRef(), [&](auto& item) { append_value(text, item); });
}

// The work of a convolution depends on its stride and padding too.
inline bool needs_arguments(std::string_view name) {
  return name == "aten::convolution" || name == "aten::_convolution" || name == "aten::convolution_backward";
}

// The shapes and, after a tab, any arguments that are needed. Valid until this thread's next call.
inline const char* describe_inputs(const char* name, c10::ArrayRef<const c10::IValue> inputs) {
  static thread_local std::string text;
  text.clear();
  append_list(text, inputs, [&](auto& input) { append_shape(text, input); });
  if (needs_arguments(name)) [[unlikely]] {
    text += '\t';
    append_list(text, inputs, [&](auto& input) { append_value(text += '"', input), text += '"'; });
  }
  return text.c_str();
}

}  // namespace hotstep

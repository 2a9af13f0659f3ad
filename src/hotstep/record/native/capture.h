// Copies a session out to Python, while it runs or after. Needs the GIL. Other threads may be
// inside operators, so a count can be one event ahead of a time.
#pragma once

#include "operator_events.h"

namespace hotstep {

// As NODE_FIELDS in record/collector.py.
struct NodeRow {
  int64_t parent, symbol, kind, phase, line, detail, fold, calls, nested_calls, self, cumulative,
      steady_self, steady_calls, graph_nodes;
};

template <typename Row>
PyObject* as_bytes(const std::vector<Row>& rows) {
  return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(rows.data()), rows.size() * sizeof(Row));
}

inline PyObject* as_text(const std::string& text) {
  return PyUnicode_DecodeUTF8(text.data(), text.size(), "backslashreplace");
}

template <typename Items, typename Convert>
PyObject* as_list(const Items& items, Convert convert) {
  Object list(PyList_New(0));
  for (const auto& item : items) {
    Object converted(list ? convert(item) : nullptr);
    if (!converted || PyList_Append(list.get(), converted.get()) < 0) return nullptr;
  }
  return list.release();
}

// A node without an instruction of its own was called from the same line as its parent.
inline int64_t line_of(const Node& node, const std::vector<NodeRow>& rows) {
  const Node* caller = node.parent;
  if (!caller) return 0;
  if (node.offset < 0) return caller->kind == Kind::kPython ? 0 : rows[caller->id].line;
  if (caller->kind == Kind::kScript) return node.offset;
  while (caller->kind == Kind::kLabel) caller = caller->parent;
  PyCodeObject* code = caller->kind == Kind::kPython ? caller->symbol->code : nullptr;
  return code ? std::max(0, PyCode_Addr2Line(code, node.offset)) : 0;
}

inline std::vector<NodeRow> node_rows(Session& session, const std::vector<std::shared_ptr<Track>>& tracks,
                                      uint32_t size) {
  std::vector<NodeRow> rows(size);
  std::vector<Ticks> horizons(size);
  for (auto& track : tracks) {
    Node* current = track->current;
    if (!current || current->id >= size) continue;
    Ticks horizon = track->horizon();
    rows[current->id].self = std::max<Ticks>(0, horizon - track->charged_until);
    while (current->parent) current = current->parent;
    horizons[current->id] = horizon;
  }
  const auto& accounts = session.ledger.accounts;
  for (uint32_t id = 0; id < size; id++) {
    const Node& node = session.nodes[id];
    if (node.parent) horizons[id] = horizons[node.parent->id];
    Account account = id < accounts.size() ? accounts[id] : Account{};
    rows[id] = {node.parent ? int64_t{node.parent->id} : -1,
                node.symbol->id,
                static_cast<int64_t>(node.kind),
                node.phase,
                line_of(node, rows),
                node.detail,
                node.fold ? int64_t{node.fold->id} : -1,
                node.calls,
                node.nested_calls,
                node.self + rows[id].self,
                std::max<Ticks>(0, node.cumulative + node.open * horizons[id]),
                account.steady_self,
                account.steady_calls,
                node.graph_nodes};
  }
  return rows;
}

inline PyObject* capture(Session& session) {
  std::vector<const Symbol*> symbols;
  std::vector<std::string> inputs;
  std::vector<std::shared_ptr<Track>> tracks;
  uint32_t size;
  {
    std::lock_guard lock(session.mutex);
    size = session.nodes.size();
    for (const Symbol& symbol : session.symbols) symbols.push_back(&symbol);
    inputs = session.inputs;
    tracks = session.tracks;
  }
  // Copy first: making Python objects can run a finalizer, which can let other threads go on.
  std::vector<NodeRow> rows = node_rows(session, tracks, size);
  std::vector<Symbol*> deepest = session.deepest;
  std::map<long, KeptStep> kept = session.ledger.kept;

  auto symbol_row = [](const Symbol* symbol) {
    PyObject* code = symbol->code ? reinterpret_cast<PyObject*>(symbol->code) : Py_None;
    return Py_BuildValue("(iONN)", static_cast<int>(symbol->kind), code, as_text(symbol->name),
                         as_text(symbol->file));
  };
  auto kept_row = [](const auto& slot) {
    const KeptStep& step = slot.second;
    return Py_BuildValue("(lNNL)", slot.first, as_bytes(step.times), as_bytes(step.calls),
                         static_cast<long long>(step.shortest_call));
  };
  return Py_BuildValue(
      "{sNsNsNsNsNsNsN}", "nodes", as_bytes(rows), "symbols", as_list(symbols, symbol_row), "inputs",
      as_list(inputs, as_text), "kept", as_list(kept, kept_row), "deepest",
      as_list(deepest, [](Symbol* symbol) { return PyLong_FromLong(symbol->id); }), "lost_hook",
      PyBool_FromLong(session.lost_hook), "dropped_inputs", PyBool_FromLong(session.dropped_inputs));
}

// Forgets all that was measured, and keeps the shape of the tree. Recording must be off.
inline void clear_measures(Session& session) {
  std::lock_guard lock(session.mutex);
  for (auto& track : session.tracks) track->charged_until = track->horizon();
  std::vector<Ticks> horizons(session.nodes.size());
  for (auto& track : session.tracks)
    if (track->root) horizons[track->root->id] = track->charged_until;
  for (uint32_t id = 0; id < session.nodes.size(); id++) {
    Node& node = session.nodes[id];
    if (node.parent) horizons[id] = horizons[node.parent->id];
    node.self = node.calls = node.nested_calls = node.graph_nodes = 0;
    node.cumulative = -node.open * horizons[id];
  }
  std::fill(session.ledger.accounts.begin(), session.ledger.accounts.end(), Account{});
  session.ledger.kept.clear();
  session.deepest.clear();
  session.deepest_track = nullptr;
}

}  // namespace hotstep

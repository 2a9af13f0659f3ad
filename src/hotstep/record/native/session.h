// What one recording owns: its nodes, the names they use, and its ledger.
#pragma once

#include <deque>
#include <string_view>
#include <unordered_map>

#include "ledger.h"

namespace hotstep {

struct Track;

struct KnownModule {
  PyObject* reference;  // weak: a dead module's address may be used again
  int32_t id;
};

struct Session {
  Arena nodes;
  Ledger ledger;
  Ticks cost[static_cast<int>(Kind::kCount)] = {};  // of recording one call
  bool with_inputs = false;
  std::atomic<int64_t> compilations{0};
  std::atomic<bool> lost_hook{false}, dropped_inputs{false};

  // Guarded by `mutex`, which is never held while Python runs.
  std::mutex mutex;
  std::deque<Symbol> symbols;
  std::unordered_map<std::string, Symbol*> named_symbols;
  size_t label_names = 0;
  std::vector<std::string> inputs;
  std::unordered_map<std::string, int32_t> input_ids;
  std::vector<std::shared_ptr<Track>> tracks;
  std::string fault;

  // Guarded by the GIL.
  PyObject* listener = nullptr;
  PyTypeObject* module_type = nullptr;
  std::unordered_map<const void*, Symbol*> functions;
  std::unordered_map<PyObject*, KnownModule> modules;
  size_t modules_after_purge = 0;
  std::vector<Symbol*> deepest;
  const Track* deepest_track = nullptr;

  explicit Session(Ticks shortest_call) : ledger(shortest_call) {}

  Symbol* add_symbol(Symbol symbol) {
    std::lock_guard lock(mutex);
    return append(std::move(symbol));
  }

  Symbol* named(Kind kind, std::string_view name, std::string_view file = "") {
    std::lock_guard lock(mutex);
    if (auto found = named_symbols.find(key_of(kind, name, file)); found != named_symbols.end())
      return found->second;
    // Each label has a subtree of its own, so labels that never repeat must not use up the nodes.
    bool is_label = kind == Kind::kLabel;
    size_t limit = nodes.size() > kNodeLimit / 2 ? kLabelLimit / 20 : kLabelLimit;
    if (is_label && ++label_names > limit)
      name = "(other labels)";
    else if (symbols.size() >= kSymbolLimit)
      name = "(other names)", file = "";
    Symbol*& symbol = named_symbols[key_of(kind, name, file)];
    if (!symbol) symbol = append({.kind = kind, .name = std::string(name), .file = std::string(file)});
    return symbol;
  }

  int32_t input_id(const char* text) {
    std::lock_guard lock(mutex);
    auto [place, added] = input_ids.try_emplace(text, inputs.size());
    if (added) inputs.emplace_back(text);
    return place->second;
  }

 private:
  static std::string key_of(Kind kind, std::string_view name, std::string_view file) {
    return std::string(1, static_cast<char>(kind)).append(name).append(1, '\0').append(file);
  }
  Symbol* append(Symbol symbol) {
    symbol.id = symbols.size();
    return &symbols.emplace_back(std::move(symbol));
  }
};

}  // namespace hotstep

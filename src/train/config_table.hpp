#pragma once

#include <toml++/toml.h>

#include "base/parse.hpp"
#include "train/config.hpp"

namespace tilewise {

toml::table parse_config(const std::filesystem::path& path);

/// One table of a config file. Each `read` leaves its target alone if the key is not there.
class ConfigTable {
 public:
  struct Bounds {
    double min = 0;
    double max = 1e12;
  };

  /// Records the line number of each key in `config`.
  ConfigTable(const toml::table& table, std::string name, ConfigFile& config);

  /// The result is empty if there is no such table.
  ConfigTable table(const std::string& key);
  bool has(const std::string& key) const { return table_.contains(key); }
  /// Fails with this problem if the key is there.
  void forbid(const std::string& key, std::string_view problem) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view problem) const;
  /// Fails for the first key that nothing has asked for.
  void finish() const;
  /// Fails if the key `version` is given and differs from `known`.
  void check_version(int known);

  /// Calls `use` with the key's TOML node. Its usage errors are prefixed with the file, line and
  /// key.
  void visit(const std::string& key, const std::function<void(const toml::node&)>& use);

  void read(const std::string& key, bool& to);
  void read(const std::string& key, std::string& to);
  void read(const std::string& key, std::vector<std::string>& to);
  /// The file must exist.
  void read(const std::string& key, std::filesystem::path& to);
  void read(const std::string& key, std::vector<double>& to, Bounds bounds);

  /// Reads lengths in micrometres. Each is a number, or text with a unit.
  void read_lengths(const std::string& key, std::vector<double>& to, Bounds bounds);

  template <class Number>
  void read(const std::string& key, std::optional<Number>& to, Bounds bounds) {
    visit(key, [&](const toml::node& node) {
      to = static_cast<Number>(number(node, bounds, std::integral<Number>));
    });
  }
  template <class Number>
  void read(const std::string& key, Number& to, Bounds bounds) {
    std::optional<Number> value;
    read(key, value, bounds);
    to = value.value_or(to);
  }
  /// The names are in the order of the enumeration.
  template <class Enum, class To>
  void choose(const std::string& key, To& to, std::span<const std::string_view> names) {
    visit(key, [&](const toml::node& node) { to = parse_choice<Enum>(choice(node), names); });
  }

  static std::string string_of(const toml::node& node);
  std::filesystem::path path_of(const toml::node& node) const;

 private:
  static double number(const toml::node& node, Bounds bounds, bool whole);
  static std::string choice(const toml::node& node);
  std::string full(std::string_view key) const;

  const toml::table& table_;
  std::string name_;
  ConfigFile& config_;
  std::vector<std::string> known_;
};

}  // namespace tilewise

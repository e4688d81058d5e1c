#pragma once

#include "serve/models/model_folder.hpp"
#include "serve/models/served_model.hpp"

namespace tilewise::serve {

/// The models of a folder, and those of their versions that are being served. Thread-safe.
class Repository {
 public:
  using Model = std::shared_ptr<ServedModel>;
  struct Entry {
    std::string name;
    std::string version;  ///< Empty if no load of any version was attempted.
    Model model;          ///< Null unless it is ready.
    std::string reason;   ///< Why the model is not ready.
  };

  /// `budget` is the whole server's memory budget, and is only quoted in messages.
  Repository(std::filesystem::path folder, ServerContext& context, Index budget);

  // The next five calls block until they are done. One thread at a time may call them.

  /// Warns of each model that fails.
  void load_all();
  /// Loads or reloads a model from the folder. A version is replaced only once its successor is
  /// ready, and still answers the requests that it accepted.
  void load(const std::string& name);
  void unload(const std::string& name);
  /// Frees the replaced versions that have no requests left.
  void drop_finished();
  void retire_all();

  /// Throws a StatusError if the model is not ready. An empty version is the latest.
  Model find(const std::string& name, std::string_view version) const;
  void submit(std::unique_ptr<InferRequest> request) const;
  /// Returns them sorted by name and version.
  std::vector<Model> ready_models() const;
  /// Lists all models, including those that were never loaded.
  std::vector<Entry> index() const;
  void expire(Clock::time_point now) const;
  /// Whether some replaced version is not yet freed.
  bool has_retiring_versions() const;
  bool has_loaded() const { return has_loaded_; }
  /// Whether every model whose load was attempted has a served version, or has been unloaded.
  bool are_all_ready() const;

 private:
  struct Version {
    Model model;
    std::string fingerprint;
    std::string reason;
  };
  struct State {
    std::map<Index, Version> versions;
    std::string reason;  // Why the model has no version.
    bool is_unloaded = false;
  };

  Model open(const std::string& name, Index number, const StoredModel& stored);
  State state_of(const std::string& name) const;
  void replace(const std::string& name, const State& state);

  const std::filesystem::path folder_;
  const std::vector<std::string> first_names_;
  ServerContext& context_;
  const Index budget_;
  mutable std::mutex mutex_;
  std::map<std::string, State> models_;
  std::vector<Model> retiring_;
  std::atomic<bool> has_loaded_ = false;
};

}  // namespace tilewise::serve

#pragma once

#include "commands/command_options.hpp"

namespace tilewise::serve {

struct ListenInfo {
  std::string url;
  int http_port;
  int grpc_port;
  /// A line for each model version that is ready, with its inputs and outputs.
  std::vector<std::string> models;
  Index memory;
  int threads;
  std::vector<std::string> devices;
};

struct Hooks {
  std::function<void(const ListenInfo&)> on_open;  ///< Called once the models are loaded.
  std::function<void()> on_tick;                   ///< Called many times a second.
};

/// Serves until `Resources::cancelled` returns true, and then finishes the accepted requests.
void run_server(const std::filesystem::path& model_folder, const CommandSettings& settings,
                const Hooks& hooks);

}  // namespace tilewise::serve

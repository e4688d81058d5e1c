#include "cli/command.hpp"
#include "cli/heap.hpp"
#include "io/text/json.hpp"
#include "platform/machine.hpp"
#include "serve/server.hpp"

namespace tilewise::cli {
namespace {

void announce(const serve::ListenInfo& info, Console& console) {
  if (console.wants_json()) {
    // Destroying a Json allocates, so it is gone before any caller learns the port.
    const std::string line = to_text(Json{{"version", 1},
                                          {"url", info.url},
                                          {"http_port", info.http_port},
                                          {"grpc_port", info.grpc_port},
                                          {"models", info.models.size()},
                                          {"threads", info.threads},
                                          {"devices", info.devices},
                                          {"memory_bytes", info.memory}});
    return console.print_json(line);
  }
  console.print_line(
      text("Serving {} model{} within {}, at {} and by gRPC on port {}. Ctrl-C stops it.",
           info.models.size(), info.models.size() == 1 ? "" : "s", format_bytes(info.memory),
           info.url, info.grpc_port));
  for (const std::string& line : info.models) console.print_line("  " + line);
  if (info.models.empty())
    console.print_line(
        "  Add NAME.onnx or NAME/1/model.onnx to the folder, then ask to load NAME.");
}

void run_serve(const Invocation& invocation, Console& console) {
  survive_failed_allocations();
  CommandSettings settings = invocation.settings;
  settings.serve.precision = settings.infer.precision;
  serve::run_server(
      invocation.operands[0], settings,
      {[&](const serve::ListenInfo& info) { announce(info, console); }, renew_heap_reserve});
  console.print_line(text("Stopped. Peak memory: {}.", format_bytes(peak_resident_bytes())));
}

}  // namespace

Command serve_command() {
  using enum CommandTopic;
  return {.name = "serve",
          .summary = "Serve models to Triton and KServe clients, and take whole-slide jobs",
          .operands = {{"MODEL_FOLDER",
                        "With NAME.onnx files, or NAME/1/model.onnx as Triton has them"}},
          .topics = {Option::Topic::resources},
          .options = {"precision"},
          .command_topics = {service, credentials},
          .examples =
              "  tilewise serve models --memory 2G\n"
              "  tilewise serve models --data-root /data/slides --devices cuda:0,cuda:1\n"
              "  tilewise serve models --host 0.0.0.0 --token-file token --tls-cert cert.pem "
              "--tls-key key.pem",
          .run = run_serve};
}

}  // namespace tilewise::cli

#pragma once

#include "serve/protocol/codecs.hpp"
#include "serve/protocol/service.hpp"

namespace tilewise::serve {

/// What the two protocols do alike.
class Routes : public Gate {
 public:
  using CallPtr = std::shared_ptr<Call>;

  Routes(Service& service, const Gate::Parts& parts) : Gate(parts), service_(service) {}

  Reply reply_to(const Refusal& refusal) const final;

 protected:
  struct Codec {
    Envelope (*read)(const Call&, Inquiry&, MemoryPool&);
    Reply (*write)(const Answer&, const Envelope&, MemoryPool&);
  };

  /// The body of a refusal.
  virtual Reply explain(const Refusal& refusal) const = 0;

  /// Refuses a caller without the token, or for whom there is no room.
  void let_in(const Call& call) const;
  static void require_room(const Call& call);
  /// `is_text` tells that the values are slow to read.
  void infer(const CallPtr& call, const Codec& codec, bool is_text, std::string model,
             std::string version);
  /// Answers with what `make` gives or throws, on another thread. It has the decompressed body.
  void answer_aside(const CallPtr& call, std::function<Reply()> make);
  /// The same, in turn with all else that loads or unloads a model.
  void answer_in_turn(const CallPtr& call, std::function<Reply()> make);

  Service& service_;

 private:
  void run(bool is_slow, std::function<void()> work);
  std::function<void()> answering(const CallPtr& call, std::function<Reply()> make);
  void deliver(const CallPtr& call, const Codec& codec, const Envelope& envelope, Outcome outcome);
};

std::unique_ptr<Gate> http_routes(Service& service, const Gate::Parts& parts);
std::unique_ptr<Gate> grpc_routes(Service& service, const Gate::Parts& parts);

/// What a request to load a model may not bring.
void refuse_uploaded_model(bool has_parameters);

}  // namespace tilewise::serve

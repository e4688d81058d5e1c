#pragma once

#include "serve/net/call.hpp"

namespace tilewise::serve {

/// Parses one HTTP/1 message, from bytes as they come. Throws a StatusError if it is malformed.
class HttpReader {
 public:
  enum class Kind { request, response };
  /// The start line and the headers of a message.
  struct Head {
    RequestHeader header;
    int status = 0;
    std::optional<std::uint64_t> length;
    bool keeps_alive = false;
  };

  HttpReader(Kind kind, std::function<void(Head)> on_head,
             std::function<void(std::string_view)> on_body);
  ~HttpReader();

  /// Consumes from the front of `bytes`, leaving an incomplete line and anything after the message.
  /// Returns whether the message has ended.
  bool take(std::string_view& bytes);

  class Parser;

 private:
  std::unique_ptr<Parser> parser_;
};

/// Returns text such as "Not Found".
std::string_view reason_for(Status status);

}  // namespace tilewise::serve

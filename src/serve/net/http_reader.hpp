#pragma once

#include "serve/net/call.hpp"

namespace tilewise::serve {

/// Parses one HTTP/1 message, from bytes as they come. Throws a StatusError if it is malformed.
class HttpReader {
 public:
  enum class Kind { request, response };
  struct Head {
    RequestHeader header;
    int status = 0;
    std::optional<std::uint64_t> length;
    bool keeps_alive = false;
  };

  HttpReader(Kind kind, std::function<void(Head)> on_head,
             std::function<void(std::string_view)> on_body);
  ~HttpReader();

  /// Removes what it takes from the bytes. It leaves a line that is not complete, and all that is
  /// past the message. Returns whether that has ended.
  bool take(std::string_view& bytes);

  class Parser;

 private:
  std::unique_ptr<Parser> parser_;
};

/// Returns text such as "Not Found".
std::string_view reason_for(Status status);

}  // namespace tilewise::serve

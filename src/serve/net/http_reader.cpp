#include "serve/net/http_reader.hpp"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "base/parse.hpp"

namespace tilewise::serve {

class HttpReader::Parser {
 public:
  virtual ~Parser() = default;
  virtual bool take(std::string_view& bytes) = 0;

  std::function<void(Head)> on_head;
  std::function<void(std::string_view)> on_body;
};

namespace {

namespace http = boost::beast::http;
using BeastError = boost::beast::error_code;
using BeastText = boost::beast::string_view;

template <bool kIsRequest>
class BeastParser final : public HttpReader::Parser, http::basic_parser<kIsRequest> {
 public:
  BeastParser() {
    this->header_limit(kMaxHeaderBytes);
    this->body_limit(boost::none);
  }

  bool take(std::string_view& bytes) override {
    BeastError error;
    while (!error && !bytes.empty() && !this->is_done()) {
      bytes.remove_prefix(this->put(boost::asio::buffer(bytes.data(), bytes.size()), error));
      if (error || !this->is_header_done() || std::exchange(has_started_, true)) continue;
      if (this->content_length()) start_.length = *this->content_length();
      start_.keeps_alive = this->keep_alive();
      on_head(std::move(start_));
    }
    if (error == http::error::header_limit ||
        (error == http::error::need_more && std::ssize(bytes) > kMaxHeaderBytes))
      refuse(Status::header_too_large, "the headers are over the limit of {}",
             format_bytes(kMaxHeaderBytes));
    if (error && error != http::error::need_more)
      refuse(Status::malformed, "this is not valid HTTP/1: {}", error.message());
    return this->is_done();
  }

 private:
  void on_request_impl(http::verb /*verb*/, BeastText method, BeastText target, int /*version*/,
                       BeastError& /*error*/) override {
    start_.header = {method, target};
  }
  void on_response_impl(int status, BeastText /*reason*/, int /*version*/,
                        BeastError& /*error*/) override {
    start_.status = status;
  }
  void on_field_impl(http::field /*field*/, BeastText name, BeastText value,
                     BeastError& /*error*/) override {
    start_.header.headers.emplace_back(lower_case(name), value);
  }
  void on_trailer_field_impl(http::field /*field*/, BeastText /*name*/, BeastText /*value*/,
                             BeastError& /*error*/) override {}
  void on_header_impl(BeastError& /*error*/) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/,
                         BeastError& /*error*/) override {}
  size_t on_body_impl(BeastText body, BeastError& /*error*/) override {
    on_body(body);
    return body.size();
  }
  void on_chunk_header_impl(std::uint64_t /*size*/, BeastText /*extensions*/,
                            BeastError& /*error*/) override {}
  size_t on_chunk_body_impl(std::uint64_t /*left*/, BeastText body, BeastError& error) override {
    return on_body_impl(body, error);
  }
  void on_finish_impl(BeastError& /*error*/) override {}

  HttpReader::Head start_;
  bool has_started_ = false;
};

}  // namespace

HttpReader::HttpReader(Kind kind, std::function<void(Head)> on_head,
                       std::function<void(std::string_view)> on_body) {
  if (kind == Kind::request) parser_ = std::make_unique<BeastParser<true>>();
  if (kind == Kind::response) parser_ = std::make_unique<BeastParser<false>>();
  parser_->on_head = std::move(on_head);
  parser_->on_body = std::move(on_body);
}

HttpReader::~HttpReader() = default;

bool HttpReader::take(std::string_view& bytes) { return parser_->take(bytes); }

std::string_view reason_for(Status status) {
  return http::obsolete_reason(static_cast<http::status>(status));
}

}  // namespace tilewise::serve

#pragma once

#include "io/text/json.hpp"
#include "serve/protocol/service.hpp"

namespace tilewise::serve {

/// In Prometheus's text format.
std::string metrics_of(const Service& service);
/// What the status page shows.
Json status_of(const Service& service);

}  // namespace tilewise::serve

#pragma once

#include <inference.pb.h>

#include "serve/models/repository.hpp"

// The answers to all but inference. gRPC sends these messages, and HTTP their JSON.

namespace tilewise::serve {

inference::ServerMetadata server_metadata();
bool is_ready(const Repository& repository, const std::string& name, std::string_view version);
inference::ModelMetadata metadata_of(const Repository& repository, const ServedModel& model);
inference::ModelConfig config_of(const ServedModel& model);
/// Covers all models if the name is empty, and all versions if that is.
inference::StatisticsResponse statistics_of(const Repository& repository, const std::string& name,
                                            const std::string& version);
inference::IndexResponse index_of(const Repository& repository, bool only_ready);

}  // namespace tilewise::serve

#pragma once

#include "serve/engines/engine.hpp"
#include "serve/models/config.hpp"

namespace tilewise::serve {

/// An engine that takes and gives what a config offers, in place of the model's own shapes and
/// outputs. The signatures and the config must outlive it.
std::unique_ptr<Engine> with_config_io(std::unique_ptr<Engine> engine, const Signature& own,
                                       const Signature& offered, const Config& config);

}  // namespace tilewise::serve

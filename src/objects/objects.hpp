#pragma once

#include "objects/foreground.hpp"
#include "objects/object_map.hpp"
#include "tilewise/step.hpp"
#include "transform/lazy_image.hpp"

// Turns a mask, or a network's output, into instance labels. Both are called fields here.

namespace tilewise::objects {

/// What is known of fields that come straight from a network.
struct NetworkFacts {
  ArrayInfo input;
  Affine to_input;  ///< From the pixels of the fields.
  /// Returns the channels of each of the outputs that were concatenated.
  std::function<std::vector<int>()> output_channels;
};

/// A method with its arguments, applied to some fields. It holds no pixels.
struct ObjectSpec {
  ArrayPtr fields;
  ArrayInfo info;  ///< That of the instance labels.
  std::vector<std::string> class_names;
  ForegroundRule foreground;
  /// If it is set, holes are filled before the method runs, and get these stored values.
  std::optional<std::vector<float>> hole_values;
  ObjectMap::Rules rules;
  Index tile_pixels = kMostTilePixels;  ///< The limit on the map's tiles.
  bool has_own_scores = false;          ///< Objects have scores, even without probabilities.
  /// Claims memory, and returns the function that adds the foreground's objects to the map.
  /// While that runs, it may also use the `freed_bytes` that computing the fields has claimed.
  std::function<std::function<void()>(Job&, const Foreground&, ObjectMap&, Index freed_bytes)> plan;
};
using SharedSpec = std::shared_ptr<const ObjectSpec>;

/// Fails if the method's arguments do not suit the fields. `network` may be null.
SharedSpec apply_method(const Step& method, const LazyImage& fields, const NetworkFacts* network);

/// One job's search for the objects.
class ObjectFinder {
 public:
  /// With `gathers`, all of the job's ranks compute a part of the fields, and only the root gets
  /// the objects. The others call `plan_helping`.
  ObjectFinder(Job& job, SharedSpec spec, bool gathers);
  static std::function<void()> plan_helping(Job& job, const ObjectSpec& spec);

  void run();

  const ObjectSpec& spec() const { return *spec_; }
  const ObjectMap& map() const { return map_; }
  bool has_scores() const { return spec_->has_own_scores || foreground_->has_probabilities(); }

 private:
  Job& job_;
  SharedSpec spec_;
  std::shared_ptr<Foreground> foreground_;
  ObjectMap map_;
  std::vector<std::function<void()>> stages_;
};

/// Returns the instance labels. Each run that reads any of them finds all objects first.
ArrayPtr instance_labels(const SharedSpec& spec);
/// Returns the instance labels that a finder will hold, once its caller has run it.
ArrayPtr instance_labels(const std::shared_ptr<ObjectFinder>& finder);

}  // namespace tilewise::objects

#pragma once

#include "transform/lazy_image.hpp"

namespace tilewise {

/// Stain normalisation by Macenko et al. (2009), or colour transfer by Reinhard et al. (2001).
enum class StainMethod { macenko, reinhard };

/// The stain parameters of an H&E (haematoxylin and eosin) image. Empty if it has too little
/// tissue.
///
/// Macenko: the optical density of haematoxylin in red, green and blue, that of eosin, and the 99th
/// percentile of the concentration of each. Reinhard: the means in the l-alpha-beta colour space,
/// and their standard deviations.
using StainParams = std::vector<double>;

/// Computes the parameters now, unless they are cached. Fails if there is too little tissue.
StainParams fit_staining(const LazyImage& image, StainMethod method, const Resources& resources);

/// Normalises the source's stains from the parameters of `reference` to `target`, or to a standard
/// H&E if that is empty. The slide's blank background is unchanged.
ArrayPtr normalize_stain(const ArrayPtr& source, const LazyImage& reference, StainMethod method,
                         StainParams target);

/// Multiplies the concentrations of haematoxylin, eosin and the residual by `gain`, and adds
/// `bias`.
ArrayPtr jitter_stain(const ArrayPtr& source, const Triple& gain, const Triple& bias);

inline constexpr std::string_view kStainNames[] = {"all", "haematoxylin", "hematoxylin", "eosin",
                                                   "dab"};

/// Colour deconvolution (Ruifrok and Johnston, 2001). Returns the optical density of one of
/// `kStainNames`, or for "all" those of two stains and the residual, as float32. `vectors` has the
/// density in red, green and blue of haematoxylin and then of the second stain, or is empty.
ArrayPtr separate_stains(const ArrayPtr& source, std::string_view stain,
                         const std::vector<double>& vectors);

}  // namespace tilewise

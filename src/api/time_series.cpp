// An image with several time points holds a function that makes the image of each.

#include "api/state.hpp"
#include "base/error.hpp"

namespace tilewise {

Image Image::at_time(Index time) const {
  const Index count = state_->lazy.info().time.count;
  if (time < 0 || time >= count)
    throw UsageError(text("time {}", time), "the image has time points 0 to {}", count - 1);
  if (count == 1) return *this;
  State point = state_->time_point(time).state();
  point.fingerprint = state_->fingerprint;
  if (!point.fingerprint.empty()) point.fingerprint.push_back(text("time {}", time));
  return image_of(std::move(point));
}

Image for_each_time(std::vector<Image> images, std::function<Image(std::span<const Image>)> make) {
  const Index count = images.front().state().lazy.info().time.count;
  for (const Image& image : images) {
    const Index own = image.state().lazy.info().time.count;
    if (own != 1 && own != count)
      throw UsageError("an image of {} time points cannot go with one of {}", own, count)
          .with_hint("choose one with {}", option("time"));
  }
  Image::State result = make(images).state();
  if (count == 1) return image_of(std::move(result));
  const TimeAxis axis = images.front().state().lazy.info().time;
  if (result.lazy.info().time.count != count)
    result.lazy = result.lazy.with_edited_info([&](ArrayInfo& info) { info.time = axis; });
  result.time_point = [images = std::move(images), make = std::move(make)](Index time) {
    std::vector<Image> points = images;
    for (Image& point : points) {
      if (point.state().time_point) point = point.state().time_point(time);
    }
    return make(points);
  };
  return image_of(std::move(result));
}

Image derived(const Image& image, std::function<LazyImage(const LazyImage&)> make, std::string line,
              Image (Image::State::*wrap)(LazyImage, std::string) const) {
  return for_each_time({image}, [make = std::move(make), line = std::move(line),
                                 wrap](std::span<const Image> given) {
    const Image::State& from = given.front().state();
    return (from.*wrap)(make(from.lazy), line);
  });
}

Image time_points_of(const Image& image, Index first, Index stride, Index count) {
  const Image::State& all = image.state();
  const LazyImage lazy_image =
      image.at_time(first).state().lazy.with_edited_info([&](ArrayInfo& info) {
        info.time.count = count;
        info.time.step *= static_cast<double>(stride);
      });
  Image::State result = all.then(lazy_image, text("times {} {} {}", first, stride, count)).state();
  result.time_point = [=, of_all = all.time_point](Index time) {
    return of_all(first + time * stride);
  };
  return image_of(std::move(result));
}

}  // namespace tilewise

#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <utility>

#include "backend/device.hpp"

namespace tilewise {

/// Behaves as a GPU does, with the CPU's arithmetic. Work waits until `synchronize`, and the
/// pointers that it hands out fault if the host follows them.
class SeparateDevice final : public Device {
 public:
  explicit SeparateDevice(Job& job) : cpu_(open_device(job)) {}

  Place place() const override { return Place::device; }
  Budget& budget() override { return cpu_->budget(); }

  std::shared_ptr<std::byte> allocate(Index bytes) override {
    std::shared_ptr<std::byte> memory = cpu_->allocate(bytes);
    std::byte* const disguised = memory.get() + kDistance;
    return {std::move(memory), disguised};
  }

  void copy(const View& from, const View& to) override {
    queue_.emplace_back([=, this] { cpu_->copy(reach(from), reach(to)); });
  }
  void clear(std::byte* memory, Index bytes) override {
    queue_.emplace_back([=, this] { cpu_->clear(memory - kDistance, bytes); });
  }
  void warp(const Warp& warp, const View& source, const View& out) override {
    queue_.emplace_back([=, this] { cpu_->warp(warp, reach(source), reach(out)); });
  }
  void recolour(std::span<const Recolour> steps, const View& source, const View& out) override {
    queue_.emplace_back([=, this, steps = std::vector(steps.begin(), steps.end())] {
      cpu_->recolour(steps, reach(source), reach(out));
    });
  }
  void blur(const Blur& filter, const View& source, const View& out,
            std::byte* workspace) override {
    queue_.emplace_back([=, this] { cpu_->blur(filter, reach(source), reach(out), workspace); });
  }
  void synchronize() override {
    for (const auto& work : std::exchange(queue_, {})) work();
  }

  std::string name() const override { return "separate"; }
  std::vector<Method> methods(const Layer& layer) override { return cpu_->methods(layer); }
  std::unique_ptr<Kernel> prepare(const Layer& layer, Algorithm algorithm) override {
    return std::make_unique<QueuedKernel>(*this, cpu_->prepare(layer, algorithm));
  }

 private:
  static constexpr Index kDistance = Index{1} << 55;  // Beyond any address that is mapped.

  class QueuedKernel final : public Kernel {
   public:
    QueuedKernel(SeparateDevice& device, std::unique_ptr<Kernel> kernel)
        : device_(device), kernel_(std::move(kernel)) {}

    void run(std::span<const View> inputs, const View& output, std::byte* workspace) override {
      std::vector<View> views;
      for (const View& input : inputs) {
        EXPECT_EQ(input.place, Place::device);
        views.push_back(reach(input));
      }
      device_.queue_.emplace_back(
          [=, this] { kernel_->run(views, reach(output), workspace - kDistance); });
    }
    void restart() override { kernel_->restart(); }
    void finish(const View& output) override {
      device_.queue_.emplace_back([=, this] { kernel_->finish(reach(output)); });
    }

   private:
    SeparateDevice& device_;
    std::unique_ptr<Kernel> kernel_;
  };

  static View reach(View view) {
    if (view.place == Place::device) view.data -= kDistance;
    return view;
  }

  std::unique_ptr<Device> cpu_;
  std::vector<std::function<void()>> queue_;
};

}  // namespace tilewise

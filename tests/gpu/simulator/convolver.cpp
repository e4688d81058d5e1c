#include "convolver.hpp"

#include <numeric>
#include <span>

namespace tilewise::cuda {
namespace {

using Family = Convolver::Family;

std::span<const Family> families_of(Convolver::Result result) {
  using enum Family;
  static constexpr Family kForward[] = {implicit, implicit, gemm,     none,
                                        fft,      fft,      winograd, unfused};
  static constexpr Family kByData[] = {atomic, implicit, fft, fft, winograd, unfused};
  static constexpr Family kByFilter[] = {atomic, implicit, fft, atomic, none, unfused, fft};
  if (result == Convolver::Result::y) return kForward;
  return result == Convolver::Result::x ? std::span<const Family>(kByData) : kByFilter;
}

Index count_of(const cudnnTensorStruct& tensor) {
  return std::reduce(tensor.sides.begin(), tensor.sides.end(), Index{1}, std::multiplies{});
}

DType dtype_of(const cudnnTensorStruct& tensor) {
  return tensor.type == CUDNN_DATA_FLOAT  ? DType::f32
         : tensor.type == CUDNN_DATA_HALF ? DType::f16
                                          : DType::bf16;
}

bool is_packed(const cudnnTensorStruct& tensor, cudnnTensorFormat_t format) {
  const std::array packed = packed_strides(tensor.sides, format);
  for (size_t i = 0; i < packed.size(); ++i) {
    if (tensor.sides[i] > 1 && tensor.strides[i] != packed[i]) return false;
  }
  return true;
}

// Of a tensor's value number `i`, counted with the channels first.
Address address_in(const cudnnTensorStruct& tensor, Address data, Index i) {
  for (int axis = 4; axis >= 0; i /= tensor.sides[axis--])
    data += i % tensor.sides[axis] * tensor.strides[axis] * size_of(dtype_of(tensor));
  return data;
}

// Calls `visit(x, w, y)` with the numbers of the values in each product.
template <class Visit>
void for_each_product(const Convolver& call, Visit visit) {
  const auto extent_of = [](const cudnnTensorStruct& t) {
    return Extent{t.sides[2], t.sides[3], t.sides[4]};
  };
  const Extent in = extent_of(call.x);
  const Extent out = extent_of(call.y);
  const Extent kernel = extent_of(call.w);
  const auto& [deep, down, across] = call.layer.windows;
  const Index ins = call.w.sides[1];
  const Index outs = call.y.sides[1];
  for (Index map = 0; map < call.y.sides[0] * outs; ++map) {
    for (Index w = map % outs * ins * volume(kernel), left = ins * volume(kernel); left > 0;
         ++w, --left) {
      const Index channel =
          map % outs / (outs / call.layer.groups) * ins + w / volume(kernel) % ins;
      const Index from = map / outs * call.x.sides[1] + channel;
      for_each_row(Box::of(out), [&](Index z, Index y) {
        const Index k = deep.input_index(z, w / kernel[kX] / kernel[kY] % kernel[kZ]);
        const Index j = down.input_index(y, w / kernel[kX] % kernel[kY]);
        if (k < 0 || k >= in[kZ] || j < 0 || j >= in[kY]) return;
        for (Index x = 0, i = across.input_index(0, w % kernel[kX]); x < out[kX];
             ++x, i += across.stride) {
          if (i >= 0 && i < in[kX])
            visit(((from * in[kZ] + k) * in[kY] + j) * in[kX] + i, w,
                  ((map * out[kZ] + z) * out[kY] + y) * out[kX] + x);
        }
      });
    }
  }
}

}  // namespace

std::array<int, 5> five_of(int axes, const int* values) {
  expect(axes == 4 || axes == 5, "a convolution's tensor has 4 or 5 axes");
  expect(std::all_of(values, values + axes, [](int value) { return value > 0; }),
         "a side or a stride is not positive");
  return {values[0], values[1], axes == 5 ? values[2] : 1, values[axes - 2], values[axes - 1]};
}

std::vector<double> gathered(const cudnnTensorStruct& tensor, Address data, bool as_tensor_cores) {
  std::vector<double> values(count_of(tensor));
  for (Index i = 0; i < std::ssize(values); ++i) {
    const float value = load_vector(dtype_of(tensor), address_in(tensor, data, i), 1)[0];
    values[i] = as_tensor_cores ? as_tf32(value) : value;
  }
  return values;
}

void scatter(const std::vector<double>& values, const cudnnTensorStruct& tensor, Address data) {
  for (Index i = 0; i < std::ssize(values); ++i) {
    const Tensor one = {.data = address_in(tensor, data, i),
                        .box = Box::of({1, 1, 1}),
                        .channels = 1,
                        .dtype = dtype_of(tensor)};
    one.store_float({}, static_cast<float>(values[i]));
  }
}

std::array<int, 5> packed_strides(const std::array<int, 5>& sides, cudnnTensorFormat_t format) {
  std::array<int, 5> strides{};
  int stride = 1;
  for (const int axis :
       format == CUDNN_TENSOR_NCHW ? std::array{4, 3, 2, 1, 0} : std::array{1, 4, 3, 2, 0}) {
    strides[axis] = stride;
    stride *= sides[axis];
  }
  return strides;
}

int Convolver::algorithms(Result result) { return static_cast<int>(families_of(result).size()); }
Family Convolver::family() const { return families_of(result)[algorithm]; }

std::optional<size_t> Convolver::workspace_bytes() const {
  expect(x.axes == layer.axes + 2 && w.axes == x.axes && y.axes == x.axes,
         "descriptors differ in rank");
  expect(x.type == w.type && x.type == y.type, "descriptors differ in type");
  expect(x.sides[0] == y.sides[0] && x.sides[1] == w.sides[1] * layer.groups &&
             y.sides[1] == w.sides[0] && y.sides[1] % layer.groups == 0,
         "descriptors differ in samples or channels");
  bool is_plain = layer.axes == 2 && layer.groups == 1 && w.format == CUDNN_TENSOR_NCHW;
  for (const int a : kAxes) {
    SlidingWindow window = layer.windows[a];
    window.kernel = w.sides[2 + a];
    expect(y.sides[2 + a] ==
               floor_div(x.sides[2 + a] + 2 * window.pad_begin - window.span(), window.stride) + 1,
           "the output has the wrong size");
    is_plain = is_plain && window.stride == 1 && window.dilation == 1;
  }
  if (!is_packed(x, w.format) || !is_packed(y, w.format)) return std::nullopt;
  const auto is_square = [&](int side) { return w.sides[3] == side && w.sides[4] == side; };
  const auto bytes = [](Index values) { return std::optional<size_t>(values * sizeof(float)); };
  constexpr int kLongestTransform = 256;
  switch (family()) {
    case Family::implicit: return bytes(count_of(y) / y.sides[0] / y.sides[1] + 64);
    case Family::atomic: return 0;
    case Family::gemm:
      return is_plain ? bytes(count_of(y) / y.sides[1] * count_of(w) / w.sides[0]) : std::nullopt;
    case Family::winograd: return is_plain && is_square(3) ? bytes(2 * count_of(w)) : std::nullopt;
    case Family::unfused:
      return is_plain && (is_square(3) || is_square(5)) ? bytes(3 * (count_of(x) + count_of(y)))
                                                        : std::nullopt;
    case Family::fft:
      return is_plain && std::max(x.sides[3], x.sides[4]) <= kLongestTransform
                 ? bytes(5 * (count_of(x) + count_of(y)))
                 : std::nullopt;
    case Family::none: break;
  }
  return std::nullopt;
}

std::vector<double> Convolver::sums(Address x_data, Address w_data, Address y_data) const {
  const bool rounds = layer.math != CUDNN_FMA_MATH;
  const auto values_of = [&](Result operand, const cudnnTensorStruct& tensor, Address data) {
    return operand == result ? std::vector<double>(count_of(tensor))
                             : gathered(tensor, data, rounds);
  };
  std::vector<double> xs = values_of(Result::x, x, x_data);
  std::vector<double> ws = values_of(Result::w, w, w_data);
  std::vector<double> ys = values_of(Result::y, y, y_data);
  if (result == Result::y)
    for_each_product(*this, [&](Index i, Index k, Index o) { ys[o] += xs[i] * ws[k]; });
  if (result == Result::x)
    for_each_product(*this, [&](Index i, Index k, Index o) { xs[i] += ys[o] * ws[k]; });
  if (result == Result::w)
    for_each_product(*this, [&](Index i, Index k, Index o) { ws[k] += xs[i] * ys[o]; });

  return result == Result::x ? xs : result == Result::w ? ws : ys;
}

void Convolver::run(float alpha, Address x_data, Address w_data, Address y_data, float beta) const {
  std::vector<double> values = sums(x_data, w_data, y_data);
  const cudnnTensorStruct& tensor = result == Result::x ? x
                                    : result == Result::y
                                        ? y
                                        : static_cast<const cudnnTensorStruct&>(w);
  const Address data = result == Result::x ? x_data : result == Result::w ? w_data : y_data;
  const std::vector<double> before = gathered(tensor, data, false);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = alpha * values[i] + (beta != 0 ? beta * before[i] : 0);
  scatter(values, tensor, data);
}

}  // namespace tilewise::cuda

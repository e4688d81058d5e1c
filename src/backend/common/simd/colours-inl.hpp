// The operations of `Recolour`. A fragment: see basics-inl.hpp. It needs portable_math-inl.hpp.

struct Rgb {
  Floats of[3];
};

template <class Change>
HWY_INLINE Rgb each_of(const Rgb& in, Change change) {
  return {{change(in.of[0]), change(in.of[1]), change(in.of[2])}};
}

HWY_INLINE Rgb turn_hue(const Rgb& in, Floats sixths) {
  const auto& [red, green, blue] = in.of;
  const Floats high = nan_max(nan_max(red, green), blue);
  const Floats chroma = hn::Sub(high, nan_min(nan_min(red, green), blue));
  const auto choose = [&](Floats if_red, Floats if_green, Floats if_blue) HWY_ATTR {
    return hn::IfThenElse(hn::Eq(high, red), if_red,
                          hn::IfThenElse(hn::Eq(high, green), if_green, if_blue));
  };
  const Floats lean = choose(hn::Sub(green, blue), hn::Sub(blue, red), hn::Sub(red, green));
  const Floats hue = hn::Add(hn::IfThenZeroElse(hn::Eq(chroma, splat(0)), hn::Div(lean, chroma)),
                             hn::Add(choose(splat(0), splat(2), splat(4)), sixths));
  // A channel is full within a sixth of a turn of its own hue, and empty beyond a third.
  return each_of({{splat(0), splat(2), splat(4)}}, [&](Floats own) HWY_ATTR {
    const Floats away = hn::Sub(hue, own);
    const Floats turns = hn::Round(hn::Mul(away, splat(1.0F / 6)));
    const Floats distance = hn::Abs(hn::Sub(away, hn::Mul(turns, splat(6))));
    return hn::Sub(high, hn::Mul(chroma, clamp(hn::Sub(distance, splat(1)), splat(0), splat(1))));
  });
}

// MurmurHash3's finaliser.
HWY_INLINE Bits scrambled(Bits x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(kBits, 0x85EB'CA6B));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(kBits, 0xC2B2'AE35));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

// Box and Muller's transform of two hashes of the column and the row's key.
HWY_INLINE Floats gaussian(uint64_t key, Bits columns) {
  const auto uniform = [](Bits bits) HWY_ATTR {  // Above 0, and at most 1.
    const Floats integers = hn::ConvertTo(kFloat, hn::BitCast(kInt, hn::ShiftRight<8>(bits)));
    return hn::Mul(hn::Add(integers, splat(1)), splat(0x1p-24F));
  };
  const Bits first = scrambled(hn::Add(columns, hn::Set(kBits, static_cast<uint32_t>(key))));
  const Bits second = scrambled(hn::Xor(first, hn::Set(kBits, static_cast<uint32_t>(key >> 32))));
  const Floats radius = hn::Sqrt(hn::Mul(splat(-2), portable::logarithm(uniform(second))));
  const Floats turn = uniform(scrambled(hn::Add(first, second)));
  return hn::Mul(radius, portable::sin_of_pi_times(kFloat, hn::Add(turn, turn)));
}

HWY_INLINE Floats rescale(const colour::Line& line, Floats v) {
  const Floats distance = hn::Sub(hn::Sub(v, splat(line.coarse)), splat(line.fine));
  return hn::Add(hn::Mul(distance, splat(line.factor)), splat(line.plus));
}

HWY_INLINE Floats raise(Floats v, Floats exponent, Floats white) {
  const Floats share = hn::Div(hn::Abs(v), white);
  const Floats raised =
      hn::Mul(portable::exponential(hn::Mul(portable::logarithm(share), exponent)), white);
  const auto usual =
      hn::And(hn::Ge(share, splat(std::numeric_limits<float>::min())), hn::IsFinite(v));
  return hn::IfThenElse(usual, hn::CopySign(raised, v), v);
}

HWY_INLINE Floats mix_row(const float (&row)[4], const Rgb& in) {
  const auto term = [&](int k) HWY_ATTR { return hn::Mul(splat(row[k]), in.of[k]); };
  return hn::Add(hn::Add(term(0), term(1)), hn::Add(term(2), splat(row[Affine::kShift])));
}

HWY_INLINE Rgb mix(const colour::Matrix& matrix, const Rgb& in) {
  return {{mix_row(matrix.rows[0], in), mix_row(matrix.rows[1], in), mix_row(matrix.rows[2], in)}};
}

HWY_INLINE Rgb restain(const colour::Stains& op, const Rgb& in) {
  const Rgb logs = each_of(mix(op.before, in), [&](Floats v) HWY_ATTR {
    return portable::logarithm(nan_max(v, splat(op.darkest)));
  });
  const Rgb mixed = mix(op.between, logs);
  if (op.only_unmixes)
    return each_of(mixed, [](Floats v) HWY_ATTR { return nan_max(v, splat(0)); });
  Rgb out =
      mix(op.after, each_of(mixed, [](Floats v) HWY_ATTR { return portable::exponential(v); }));
  if (!op.spares_glass) return out;
  const Floats darkest = nan_min(nan_min(in.of[0], in.of[1]), in.of[2]);
  const Floats share =
      clamp(hn::Mul(hn::Sub(splat(op.glass), darkest), splat(op.fading)), splat(0), splat(1));
  for (int c = 0; c < 3; ++c)
    out.of[c] = hn::Add(in.of[c], hn::Mul(share, hn::Sub(out.of[c], in.of[c])));
  return out;
}

// As NumPy's: the first of equals, and the first NaN.
template <class Channel>
HWY_INLINE Floats argmax_of(int channels, Channel channel) {
  Floats best = channel(0);
  Floats index = splat(0);
  for (int c = 1; c < channels; ++c) {
    const Floats v = channel(c);
    const auto wins = hn::AndNot(hn::IsNaN(best), hn::Or(hn::Gt(v, best), hn::IsNaN(v)));
    index = hn::IfThenElse(wins, splat(static_cast<float>(c)), index);
    best = hn::IfThenElse(wins, v, best);
  }
  return index;
}

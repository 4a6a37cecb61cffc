// The depthwise convolution. A task walks down its images, and keeps the last few lines that it
// loaded in a ring, with their padding. So each value passes its stage once.

namespace siluet::SILUET_TARGET {

// The latest lines of an image, each with zeros on both sides.
class Ring {
 public:
  struct Shape {
    size_t lines;
    size_t left;  // pixels of padding
    size_t pixels;
    size_t right;
    size_t width;  // of a scratch row
  };

  Ring(cpu::Arena& arena, Shape shape)
      : shape_(shape),
        length_(shape.left + shape.pixels + shape.right),
        rows_(TakeRows(arena, shape.lines * length_, shape.width)) {}

  void ClearPadding() const {
    for (size_t line = 0; line < shape_.lines; ++line) {
      std::fill(rows_.At(line * length_), Line(line).data, 0);
      std::fill_n(Line(line).At(shape_.pixels), shape_.right * shape_.width, 0);
    }
  }

  // It starts at the image's first pixel, behind the padding.
  Rows<float> Line(size_t y) const { return rows_.From(y % shape_.lines * length_ + shape_.left); }

 private:
  Shape shape_;
  size_t length_;
  Rows<float> rows_;
};

// A block of the kernel, with a scratch row for each tap.
class Taps {
 public:
  Taps(cpu::Arena& arena, const ConvOperands& conv, size_t width)
      : conv_(conv), rows_(TakeRows(arena, conv.size * conv.size + 1, width)) {}

  void Load(Range channels, const float* bias) {
    if (std::exchange(channels_, channels) == channels) return;
    const size_t taps = conv_.size * conv_.size;
    std::fill_n(rows_.data, (taps + 1) * rows_.stride, 0);
    const float* kernel = conv_.kernel + channels.begin * taps;
    for (size_t c = 0; c < channels.Size(); ++c) {
      for (size_t tap = 0; tap < taps; ++tap) *rows_.At(tap + 1, c) = *kernel++;
    }
    if (bias != nullptr) std::copy_n(bias + channels.begin, channels.Size(), rows_.data);
  }

  const float* Bias() const { return rows_.data; }
  const float* Weights() const { return rows_.At(1); }

 private:
  const ConvOperands& conv_;
  Rows<float> rows_;
  Range channels_{};
};

// A band loads a few lines of its neighbours' again, so it should have many of its own. But a lone
// image is halved in any case, as the pointwise convolutions around it are: each of two threads
// then finds its half in its own cache.
inline cpu::Partition DepthwisePartition(const ConvOperands& conv, size_t height, size_t width) {
  const size_t lines = std::min({height, 8 * conv.size, conv.batch * height / 2});
  return {{.batch = conv.batch, .units = height, .unit_pixels = width, .channels = conv.channels},
          {.fewest_pixels = std::max<size_t>(lines * width, 96),
           .narrowest_block = 64,
           .widest_block = 160,
           .cost = 2 * conv.size * conv.size + 32}};
}

// Lines of an image, which may reach past its end.
inline Patch LinesOf(size_t image, Range lines, size_t height, size_t width, Range channels) {
  const auto pixel = [=](size_t y) { return (image * height + std::min(y, height)) * width; };
  return {{pixel(lines.begin), pixel(lines.end)}, channels};
}

class DepthwiseForward : public ForwardPass {
 public:
  DepthwiseForward(cpu::Arena& arena, const ConvOperands& conv)
      : ForwardPass(arena, conv, DepthwisePartition(conv, conv.out_height, conv.out_width)) {}

  struct Scratch {
    Scratch(const DepthwiseForward& pass, cpu::Arena& arena)
        : Scratch(pass.conv_, pass.partition_.BlockWidth(), arena) {}

    Scratch(const ConvOperands& conv, size_t width, cpu::Arena& arena)
        : inputs(arena, {conv.size, conv.pad_left, conv.width,
                         conv.pad_right + kStripPixels * conv.stride, width}),
          taps(arena, conv, width),
          sums(TakeRows(arena, conv.out_width + kStripPixels, width)) {}

    Ring inputs;
    Taps taps;
    Rows<float> sums;
    bool is_new = true;
  };

  void RunTask(Worker& worker, Scratch& scratch) const {
    if (std::exchange(scratch.is_new, false)) scratch.inputs.ClearPadding();
    scratch.taps.Load(worker.task.channels, conv_.bias);
    for (size_t image = worker.task.images.begin; image < worker.task.images.end; ++image) {
      RunBand(worker, scratch, image);
    }
  }

 private:
  // The input's lines under an output line, without the padding.
  Range LinesUnder(size_t y) const {
    const auto unpadded = [&](size_t line) {
      return std::min(line - std::min(line, conv_.pad_top), conv_.height);
    };
    return {unpadded(y * conv_.stride), unpadded(y * conv_.stride + conv_.size)};
  }

  void RunBand(Worker& worker, Scratch& scratch, size_t image) const {
    const Range channels = worker.task.channels;
    const auto in = [&](Range lines) {
      return LinesOf(image, lines, conv_.height, conv_.width, channels);
    };
    const auto out = [&](size_t y) {
      return LinesOf(image, {y, y + 1}, conv_.out_height, conv_.out_width, channels);
    };
    size_t loaded = 0;
    for (size_t y = worker.task.units.begin; y < worker.task.units.end; ++y) {
      Window window{.taps = conv_.size,
                    .stride = conv_.stride,
                    .tap_step = 1,
                    .width = scratch.sums.stride,
                    .pixels = conv_.out_width,
                    .channels = channels.Size()};
      const Range lines = LinesUnder(y);
      worker.lookahead.Restart();
      input_.Announce(in({lines.end, LinesUnder(y + 1).end}), worker.lookahead);
      output_.Announce(out(y + 1), worker.lookahead);
      for (size_t line = lines.begin; line < lines.end; ++line) {
        const Rows<float> rows = scratch.inputs.Line(line);
        if (line >= loaded) input_.Load(worker, in({line, line + 1}), rows);
        window.AddLine(rows.data - conv_.pad_left * rows.stride,
                       (line + conv_.pad_top - y * conv_.stride) * conv_.size);
      }
      loaded = lines.end;
      Correlate(window, scratch.taps.Weights(), scratch.taps.Bias(), scratch.sums,
                worker.lookahead);
      output_.Store(worker, out(y), scratch.sums);
    }
  }
};

// Goes by the input's lines, with the result's gradient in the ring. Both gradients of a line come
// from one window on that ring, which is the forward one turned round.
class DepthwiseBackward : public BackwardPass {
 public:
  DepthwiseBackward(cpu::Arena& arena, const ConvOperands& conv)
      : BackwardPass(arena, conv, DepthwisePartition(conv, conv.height, conv.width),
                     {.rows = conv.size * conv.size,
                      .columns = conv.channels,
                      .row_stride = 1,
                      .column_stride = conv.size * conv.size}) {}

  struct Scratch {
    Scratch(const DepthwiseBackward& pass, cpu::Arena& arena)
        : Scratch(pass.conv_, pass.partition_.BlockWidth(), arena) {}

    Scratch(const ConvOperands& conv, size_t width, cpu::Arena& arena)
        : gradients(arena, {DivideRoundingUp(conv.size, conv.stride), conv.size, conv.out_width,
                            conv.size + kStripPixels, width}),
          values(arena, {1, 0, conv.width, kStripPixels * conv.stride, width}),
          taps(arena, conv, width),
          slopes(TakeRows(arena, conv.width, width).data),
          sums(TakeRows(arena, conv.width + kStripPixels * conv.stride, width)),
          tap_sums(TakeRows(arena, conv.size * conv.size, width)) {}

    Ring gradients;
    Ring values;
    Taps taps;
    float* slopes;
    Rows<float> sums;
    Rows<float> tap_sums;
    bool is_new = true;
  };

  void RunTask(Worker& worker, Scratch& scratch) const {
    if (std::exchange(scratch.is_new, false)) {
      scratch.gradients.ClearPadding();
      scratch.values.ClearPadding();
    }
    const cpu::Task& task = worker.task;
    const size_t taps = conv_.size * conv_.size;
    scratch.taps.Load(task.channels, nullptr);
    std::fill_n(scratch.tap_sums.data, taps * scratch.tap_sums.stride, 0);
    for (size_t image = task.images.begin; image < task.images.end; ++image) {
      RunBand(worker, scratch, image);
    }
    CopyRows(scratch.tap_sums.Const(),
             kernel_gradient_.Part(task.chunk).From(0, task.channels.begin), taps,
             task.channels.Size());
  }

 private:
  // The output's lines that an input line has a part in.
  Range LinesOver(size_t y) const {
    const size_t past = y + conv_.pad_top + 1;
    const size_t end = std::min(DivideRoundingUp(past, conv_.stride), conv_.out_height);
    return {std::min(DivideRoundingUp(past - std::min(past, conv_.size), conv_.stride), end), end};
  }

  // With a stride of 2, the even and the odd pixels of a line meet different taps. This is the
  // window for the pixels that start at `phase`.
  Window WindowOf(const Scratch& scratch, size_t y, size_t phase, size_t channels) const {
    const size_t stride = conv_.stride;
    const size_t first_tap = (phase + conv_.pad_left) % stride;
    Window window{.taps = DivideRoundingUp(conv_.size - first_tap, stride),
                  .stride = 1,
                  .tap_step = -static_cast<ptrdiff_t>(stride),
                  .width = scratch.sums.stride,
                  .pixels = DivideRoundingUp(conv_.width - phase, stride),
                  .channels = channels};
    const Range lines = LinesOver(y);
    for (size_t line = lines.begin; line < lines.end; ++line) {
      const float* under_first_tap =
          scratch.gradients.Line(line).At((phase + conv_.pad_left) / stride);
      window.AddLine(under_first_tap - (window.taps - 1) * window.width,
                     (y + conv_.pad_top - line * stride) * conv_.size + first_tap +
                         (window.taps - 1) * stride);
    }
    return window;
  }

  void RunBand(Worker& worker, Scratch& scratch, size_t image) const {
    const Range channels = worker.task.channels;
    const auto in = [&](size_t y) {
      return LinesOf(image, {y, y + 1}, conv_.height, conv_.width, channels);
    };
    const auto out = [&](Range lines) {
      return LinesOf(image, lines, conv_.out_height, conv_.out_width, channels);
    };
    size_t loaded = 0;
    for (size_t y = worker.task.units.begin; y < worker.task.units.end; ++y) {
      const Range lines = LinesOver(y);
      worker.lookahead.Restart();
      output_gradient_.Announce(out({lines.end, LinesOver(y + 1).end}), worker.lookahead);
      input_.Announce(in(y + 1), worker.lookahead);
      input_gradients_.Announce(in(y + 1), worker.lookahead);
      for (size_t line = std::max(loaded, lines.begin); line < lines.end; ++line) {
        output_gradient_.Load(worker, out({line, line + 1}), scratch.gradients.Line(line));
      }
      loaded = lines.end;
      input_.Stage().LoadUngated(worker, input_.X(), in(y), scratch.values.Line(0), scratch.slopes);
      RunLine(worker, scratch, y, in(y));
    }
  }

  void RunLine(Worker& worker, const Scratch& scratch, size_t y, const Patch& patch) const {
    const Rows<float> values = scratch.values.Line(0);
    const size_t phases = std::min(conv_.stride, conv_.width);
    const auto every_nth = [&](Rows<float> rows, size_t phase) {
      return Rows<float>{rows.At(phase), rows.stride * conv_.stride};
    };
    std::array<Window, 2> windows;
    for (size_t phase = 0; phase < phases; ++phase) {
      windows[phase] = WindowOf(scratch, y, phase, patch.channels.Size());
    }
    if (input_gradients_.AreWanted()) {
      for (size_t phase = 0; phase < phases; ++phase) {
        Correlate(windows[phase], scratch.taps.Weights(), scratch.taps.Bias(),
                  every_nth(scratch.sums, phase), worker.lookahead);
      }
      input_gradients_.Store(worker, patch, scratch.sums, {values.Const(), scratch.slopes});
    }
    if (!WantsKernel()) return;
    input_.Stage().Complete(worker, patch, values);
    for (size_t phase = 0; phase < phases; ++phase) {
      AddWeightGradient(windows[phase], every_nth(values, phase).Const(), scratch.tap_sums.data,
                        worker.lookahead);
    }
  }
};

}  // namespace siluet::SILUET_TARGET

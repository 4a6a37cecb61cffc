// The 1 × 1 convolution: the matrix product, on tiles of pixels that stay in cache between the
// stages and the multiplication.

namespace siluet::SILUET_TARGET {

const cpu::DenseKernels& GetDenseKernels();

// The product copies its right factor for each tile, so even a wide tile has many pixels.
inline size_t PointwiseTilePixels(size_t floats_a_pixel) {
  constexpr size_t kTileFloats = 32768;
  return std::clamp<size_t>(kTileFloats / floats_a_pixel / cpu::kBlockRows, 6, 12) *
         cpu::kBlockRows;
}

// Hands over all of a product's blocks.
inline void Multiply(const cpu::Product& product, cpu::Epilogue epilogue) {
  const size_t panels = DivideRoundingUp(product.columns, cpu::kBlockColumns);
  const size_t lines = DivideRoundingUp(product.columns, cpu::kLine);
  for (size_t panel = 0; panel < panels; ++panel) {
    // Even panels, since a narrow last one would leave most registers idle.
    const Range own = cpu::EvenPiece(panel, panels, lines);
    const Range columns{own.begin * cpu::kLine, std::min(own.end * cpu::kLine, product.columns)};
    GetDenseKernels().Multiply(product, {0, product.rows}, columns, epilogue);
  }
}

// Where a block lies, if its product's result is `whole`.
inline Patch PatchOf(const cpu::Block& block, const Patch& whole) {
  return {block.rows.Shifted(whole.pixels.begin), block.columns.Shifted(whole.channels.begin)};
}

class PointwiseForward : public ForwardPass {
 public:
  PointwiseForward(cpu::Arena& arena, const ConvOperands& conv)
      : ForwardPass(arena, conv,
                    {{conv.batch, conv.InPixels(), 1, conv.out_channels},
                     {.fewest_pixels = 96,
                      .narrowest_block = 40,
                      .widest_block = SIZE_MAX / 2,
                      .cost = conv.channels + 24}}),
        tile_pixels_(PointwiseTilePixels(conv.channels + partition_.BlockWidth())) {}

  struct Scratch {
    Scratch(const PointwiseForward& pass, cpu::Arena& arena)
        : inputs(TakeRows(arena, pass.tile_pixels_, PaddedWidth(pass.conv_.channels))) {}

    Rows<float> inputs;
    Rows<const float> loaded{};  // The next task may be another block of the same pixels.
    Range loaded_pixels{};
  };

  void RunTask(Worker& worker, Scratch& scratch) const {
    const Range inputs{0, conv_.channels};
    const Range outputs = worker.task.channels;
    const cpu::Factor kernel{conv_.kernel + outputs.begin * conv_.channels, conv_.channels, 1};
    ForEachTile(partition_.PixelsOf(worker.task), tile_pixels_,
                [&](Range pixels, Range next) HWY_ATTR {
                  worker.lookahead.Restart();
                  input_.Announce({next, inputs}, worker.lookahead);
                  output_.Announce({next, outputs}, worker.lookahead);
                  if (std::exchange(scratch.loaded_pixels, pixels) != pixels)
                    scratch.loaded = input_.View(worker, {pixels, inputs}, scratch.inputs);
                  Multiply({.rows = pixels.Size(),
                            .columns = outputs.Size(),
                            .depth = conv_.channels,
                            .left = cpu::Factor::Of(scratch.loaded),
                            .right = kernel.Transposed(),
                            .bias = conv_.bias != nullptr ? conv_.bias + outputs.begin : nullptr,
                            .lookahead = &worker.lookahead},
                           [&](const cpu::Block& block) HWY_ATTR {
                             output_.Store(worker, PatchOf(block, {pixels, outputs}), block.sums);
                           });
                });
  }

 private:
  size_t tile_pixels_;
};

// A task has a block of the input's channels, and so needs all of the result's gradient.
class PointwiseBackward : public BackwardPass {
 public:
  PointwiseBackward(cpu::Arena& arena, const ConvOperands& conv)
      : BackwardPass(arena, conv, PartitionOf(conv), LayoutOf(conv)),
        tile_pixels_(PointwiseTilePixels(conv.out_channels + 2 * partition_.BlockWidth())) {}

  struct Scratch {
    Scratch(const PointwiseBackward& pass, cpu::Arena& arena)
        : gradient(TakeRows(arena, pass.tile_pixels_, OddLines(pass.conv_.out_channels))),
          values(TakeRows(arena, pass.tile_pixels_, pass.partition_.BlockWidth())),
          slopes(TakeRows(arena, pass.tile_pixels_, pass.partition_.BlockWidth()).data) {}

    Rows<float> gradient;
    Rows<float> values;
    float* slopes;
  };

  void RunTask(Worker& worker, Scratch& scratch) const {
    const Range inputs = worker.task.channels;
    const Range outputs{0, conv_.out_channels};
    const Range all_pixels = partition_.PixelsOf(worker.task);
    const ConvStage& stage = input_.Stage();
    ForEachTile(all_pixels, tile_pixels_, [&](Range pixels, Range next) HWY_ATTR {
      worker.lookahead.Restart();
      output_gradient_.Announce({next, outputs}, worker.lookahead);
      input_.Announce({next, inputs}, worker.lookahead);
      input_gradients_.Announce({next, inputs}, worker.lookahead);

      const Patch patch{pixels, inputs};
      output_gradient_.Load(worker, {pixels, outputs}, scratch.gradient);
      Rows<const float> values = scratch.values.Const();
      if (stage.IsEmpty()) {
        values = input_.X().Read(patch, scratch.values);
      } else {
        stage.LoadUngated(worker, input_.X(), patch, scratch.values, scratch.slopes);
      }

      if (input_gradients_.AreWanted()) ToInput(worker, scratch, patch);
      if (!WantsKernel()) return;
      stage.Complete(worker, patch, scratch.values);
      ToKernel(worker, patch, scratch.gradient.Const(), values, pixels.begin == all_pixels.begin);
    });
  }

 private:
  // Each chunk has its own copy of the kernel's gradient, which must be small beside its images.
  static cpu::Partition PartitionOf(const ConvOperands& conv) {
    return {{conv.batch, conv.InPixels(), 1, conv.channels},
            {.fewest_pixels = std::max<size_t>(2 * std::min(conv.channels, conv.out_channels), 192),
             .narrowest_block = 96,
             .widest_block = 256,
             .cost = 2 * conv.out_channels + 48}};
  }

  // The product's vectors lie along its columns, which a narrow input would not fill.
  static bool IsTransposed(const ConvOperands& conv) {
    return conv.channels < std::min(conv.out_channels, size_t{48});
  }

  static KernelGradient::Layout LayoutOf(const ConvOperands& conv) {
    if (IsTransposed(conv)) return {conv.channels, conv.out_channels, 1, conv.channels};
    return {conv.out_channels, conv.channels, conv.channels, 1};
  }

  // A column of such rows is spread over all the sets of the cache.
  static size_t OddLines(size_t channels) { return PaddedWidth(channels) | cpu::kLine; }

  void ToInput(Worker& worker, const Scratch& scratch, const Patch& patch) const {
    const InputGradients::Activated activated{scratch.values.Const(), scratch.slopes};
    Multiply({.rows = patch.pixels.Size(),
              .columns = patch.channels.Size(),
              .depth = conv_.out_channels,
              .left = cpu::Factor::Of(scratch.gradient),
              .right = {conv_.kernel + patch.channels.begin, conv_.channels, 1},
              .lookahead = &worker.lookahead},
             [&](const cpu::Block& block) HWY_ATTR {
               input_gradients_.Store(worker, PatchOf(block, patch), block.sums,
                                      activated.From(block.rows.begin, block.columns.begin));
             });
  }

  void ToKernel(Worker& worker, const Patch& patch, Rows<const float> gradient,
                Rows<const float> values, bool is_first) const {
    cpu::Product product{.rows = conv_.out_channels,
                         .columns = patch.channels.Size(),
                         .depth = patch.pixels.Size(),
                         .left = cpu::Factor::Of(gradient).Transposed(),
                         .right = cpu::Factor::Of(values),
                         .lookahead = &worker.lookahead};
    Rows<float> part = kernel_gradient_.Part(worker.task.chunk).From(0, patch.channels.begin);
    if (IsTransposed(conv_)) {
      std::swap(product.rows, product.columns);
      product.left = cpu::Factor::Of(values).Transposed();
      product.right = cpu::Factor::Of(gradient);
      part = kernel_gradient_.Part(worker.task.chunk).From(patch.channels.begin);
    }
    product.destination = part.Const();
    Multiply(product, [=](const cpu::Block& block) HWY_ATTR {
      const auto add = [&](const float* sums, float* total) HWY_ATTR {
        for (Column column{0, kFloatLanes}; column.index < block.sums.stride;
             column.index += kFloatLanes) {
          column.Store(is_first ? column.Load(sums) : Add(column.Load(sums), column.Load(total)),
                       total);
        }
      };
      block.ForEachRow(add, part);
    });
  }

  size_t tile_pixels_;
};

}  // namespace siluet::SILUET_TARGET

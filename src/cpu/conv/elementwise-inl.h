// The passes that convolve nothing: SILUET_CONV_NONE, and the gradient of a convolution's bias.

namespace siluet::SILUET_TARGET {

inline cpu::Partition ElementwisePartition(size_t batch, size_t pixels, size_t channels) {
  return {{.batch = batch, .units = pixels, .unit_pixels = 1, .channels = channels},
          {.fewest_pixels = 32, .narrowest_block = 128, .widest_block = 512, .cost = 24}};
}

// Scratch rows for one piece of a task.
inline Rows<float> TakePiece(cpu::Arena& arena, const cpu::Partition& partition) {
  return TakeRows(arena, Worker::PiecePixels(partition.BlockWidth()), partition.BlockWidth());
}

// Calls visit(piece, next piece) along the worker's task.
template <class Visit>
void ForEachPieceOfTask(const Worker& worker, const cpu::Partition& partition, const Visit& visit) {
  const Range channels = worker.task.channels;
  ForEachTile(partition.PixelsOf(worker.task), Worker::PiecePixels(partition.BlockWidth()),
              [&](Range pixels, Range next)
                  HWY_ATTR { visit({pixels, channels}, {next, channels}); });
}

class ElementwiseForward : public ForwardPass {
 public:
  ElementwiseForward(cpu::Arena& arena, const ConvOperands& conv)
      : ForwardPass(arena, conv, ElementwisePartition(conv.batch, conv.InPixels(), conv.channels)) {
  }

  struct Scratch {
    Scratch(const ElementwiseForward& pass, cpu::Arena& arena)
        : values(TakePiece(arena, pass.partition_)) {}

    Rows<float> values;
  };

  void RunTask(Worker& worker, Scratch& scratch) const {
    ForEachPieceOfTask(worker, partition_, [&](const Patch& piece, const Patch& next) HWY_ATTR {
      worker.lookahead.Restart();
      input_.Announce(next, worker.lookahead);
      output_.Announce(next, worker.lookahead);
      input_.Load(worker, piece, scratch.values);
      output_.Store(worker, piece, scratch.values);
    });
  }
};

class ElementwiseBackward : public BackwardPass {
 public:
  ElementwiseBackward(cpu::Arena& arena, const ConvOperands& conv)
      : BackwardPass(arena, conv, ElementwisePartition(conv.batch, conv.InPixels(), conv.channels),
                     {}) {}

  struct Scratch {
    Scratch(const ElementwiseBackward& pass, cpu::Arena& arena)
        : gradient(TakePiece(arena, pass.partition_)),
          values(TakePiece(arena, pass.partition_)),
          slopes(TakePiece(arena, pass.partition_).data) {}

    Rows<float> gradient;
    Rows<float> values;
    float* slopes;
  };

  void RunTask(Worker& worker, Scratch& scratch) const {
    const ConvStage& stage = input_.Stage();
    ForEachPieceOfTask(worker, partition_, [&](const Patch& piece, const Patch& next) HWY_ATTR {
      worker.lookahead.Restart();
      output_gradient_.Announce(next, worker.lookahead);
      input_.Announce(next, worker.lookahead);
      input_gradients_.Announce(next, worker.lookahead);
      if (stage.Activates() || stage.Gated())
        stage.LoadUngated(worker, input_.X(), piece, scratch.values, scratch.slopes);
      output_gradient_.Load(worker, piece, scratch.gradient);
      input_gradients_.Store(worker, piece, scratch.gradient,
                             {scratch.values.Const(), scratch.slopes});
    });
  }
};

// A convolution that BatchNorm follows seldom has a bias, so this has a pass to itself.
class BiasBackward {
 public:
  BiasBackward(cpu::Arena& arena, const ConvOperands& conv)
      : conv_(conv),
        partition_(ElementwisePartition(conv.batch, conv.OutPixels(), conv.out_channels)),
        output_gradient_(conv),
        sums_(arena, partition_.Chunks(), conv.out_channels) {}

  struct Scratch {
    Scratch(const BiasBackward& pass, cpu::Arena& arena)
        : gradient(TakePiece(arena, pass.partition_)) {}

    Rows<float> gradient;
  };

  const cpu::Partition& Partition() const { return partition_; }
  void Prepare() const {}
  void Begin(const cpu::Task& task) const { sums_.Clear(task.chunk, task.channels); }

  void RunTask(Worker& worker, Scratch& scratch) const {
    ForEachPieceOfTask(worker, partition_, [&](const Patch& piece, const Patch&) HWY_ATTR {
      output_gradient_.Load(worker, piece, scratch.gradient);
      AddColumnSums(scratch.gradient.Const(), piece.pixels.Size(), piece.channels.Size(),
                    sums_.At(worker.task.chunk, piece.channels.begin));
    });
  }

  void Finish(const Executor*) const {
    std::copy_n(sums_.Total({0, partition_.Chunks()}), conv_.out_channels, conv_.wanted.bias);
  }

 private:
  const ConvOperands& conv_;
  cpu::Partition partition_;
  OutputGradient output_gradient_;
  PartialSums sums_;
};

}  // namespace siluet::SILUET_TARGET

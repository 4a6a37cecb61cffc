// What the passes of all kinds share: their two ends, and how their tasks are run.
//
// A pass derives from ForwardPass or BackwardPass, and adds:
//   struct Scratch { Scratch(const Pass&, cpu::Arena&); };   a thread's memory
//   void RunTask(Worker&, Scratch&) const;
// Constructors take memory from the arena but do not write to it, so they also serve to measure.

namespace siluet::SILUET_TARGET {

class ForwardPass {
 public:
  ForwardPass(cpu::Arena& arena, const ConvOperands& conv, const cpu::Partition& partition)
      : conv_(conv), partition_(partition), input_(arena, conv), output_(arena, conv, partition_) {}

  const cpu::Partition& Partition() const { return partition_; }
  void Prepare() const {
    input_.Prepare();
    output_.Prepare();
  }
  void Begin(const cpu::Task& task) const { output_.Begin(task); }
  void Finish(const Executor*) const { output_.Finish(); }

 protected:
  const ConvOperands& conv_;
  cpu::Partition partition_;
  Input input_;
  Output output_;
};

class BackwardPass {
 public:
  BackwardPass(cpu::Arena& arena, const ConvOperands& conv, const cpu::Partition& partition,
               KernelGradient::Layout layout)
      : conv_(conv),
        partition_(partition),
        input_(arena, conv),
        output_gradient_(conv),
        input_gradients_(arena, conv, partition_, input_),
        kernel_gradient_(arena, layout, partition_.Chunks()) {}

  const cpu::Partition& Partition() const { return partition_; }
  void Prepare() const { input_.Prepare(); }
  void Begin(const cpu::Task& task) const { input_gradients_.Begin(task); }
  void Finish(const Executor* executor) const {
    input_gradients_.Finish();
    if (WantsKernel()) kernel_gradient_.Store(conv_.wanted.kernel, executor);
  }

 protected:
  bool WantsKernel() const { return conv_.wanted.kernel != nullptr; }

  const ConvOperands& conv_;
  cpu::Partition partition_;
  Input input_;
  OutputGradient output_gradient_;
  InputGradients input_gradients_;
  KernelGradient kernel_gradient_;
};

// Calls visit(tile, next tile) for near-equal tiles of at most `most` pixels. After the last, the
// next is empty.
template <class Visit>
void ForEachTile(Range pixels, size_t most, const Visit& visit) {
  const size_t even = DivideRoundingUp(pixels.Size(), DivideRoundingUp(pixels.Size(), most));
  const size_t length = std::min(cpu::RoundUp(even, cpu::kStripRows), most);
  const auto tile_at = [=](size_t begin) {
    return Range{std::min(begin, pixels.end), std::min(begin + length, pixels.end)};
  };
  for (size_t begin = pixels.begin; begin < pixels.end; begin += length) {
    visit(tile_at(begin), tile_at(begin + length));
  }
}

template <class Pass>
class PassRunner {
 public:
  explicit PassRunner(const ConvOperands& conv, void* workspace)
      : widest_row_(PaddedWidth(std::max(conv.channels, conv.out_channels))),
        arena_(workspace),
        pass_(arena_, conv),
        claims_(arena_, pass_.Partition().Tasks()),
        slots_(arena_, ScratchBytes(), pass_.Partition().Tasks()) {}

  size_t WorkspaceBytes() const { return arena_.BytesNeeded(); }

  void Run(const Executor* executor) {
    const DefaultFloatModes modes;
    pass_.Prepare();
    claims_.Clear();
    ParallelFor(executor, pass_.Partition().Tasks(), 1, [&](size_t begin, size_t end) HWY_ATTR {
      slots_.Borrow([&](cpu::Arena& arena) HWY_ATTR {
        Worker worker(arena, widest_row_);
        typename Pass::Scratch scratch(pass_, arena);
        claims_.RunFrom(begin, end, [&](size_t task) HWY_ATTR {
          worker.task = pass_.Partition().At(task);
          pass_.Begin(worker.task);
          pass_.RunTask(worker, scratch);
        });
      });
    });
    pass_.Finish(executor);
  }

 private:
  size_t ScratchBytes() const {
    cpu::Arena arena(nullptr);
    [[maybe_unused]] const Worker worker(arena, widest_row_);
    [[maybe_unused]] const typename Pass::Scratch scratch(pass_, arena);
    return arena.BytesNeeded();
  }

  size_t widest_row_;
  cpu::Arena arena_;
  Pass pass_;
  cpu::TaskClaims claims_;
  cpu::ScratchSlots slots_;
};

inline Rows<float> TakeRows(cpu::Arena& arena, size_t rows, size_t width) {
  return {arena.Take<float>(rows * width), width};
}

}  // namespace siluet::SILUET_TARGET

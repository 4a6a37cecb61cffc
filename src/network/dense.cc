// The entry points of the dense layer and the feed-forward block.

#include "siluet/dense.h"

#include "api/dispatch.h"
#include "api/target.h"
#include "cpu/dense.h"
#include "runtime/checks.h"

namespace siluet {
namespace {

using cpu::Block;
using cpu::Factor;
using cpu::Rows;

struct Matrix {
  const char* name;
  const float* data;
  size_t rows;
  size_t columns;

  Array Place() const { return {name, data, CheckedCount({rows, columns}), sizeof(float)}; }
  Matrix Optional() const { return {name, data, data != nullptr ? rows : 0, columns}; }
  Factor AsFactor() const { return {data, columns, 1}; }
};

void CheckOutputs(std::initializer_list<Matrix> outputs, std::initializer_list<Matrix> inputs) {
  for (const Matrix& output : outputs) {
    for (const Matrix& input : inputs) output.Place().CheckApart({input.Place()});
    for (const Matrix* other = outputs.begin(); other != &output; ++other) {
      output.Place().CheckApart({other->Place()});
    }
  }
}

// The three products of a layer y = x · weight.
class Products {
 public:
  explicit Products(const Executor* executor) : executor_(executor) {
    CpuBackendFor(executor, "a dense layer");
  }

  const cpu::DenseKernels& kernels = ActiveTarget().dense();

  void Forward(Matrix x, Matrix weight, const float* bias, cpu::Epilogue epilogue) const {
    Run({x.rows, weight.columns, x.columns, x.AsFactor(), weight.AsFactor(), bias}, epilogue);
  }

  void InputGradient(Matrix grad, Matrix weight, cpu::Epilogue epilogue) const {
    Run({grad.rows, weight.rows, grad.columns, grad.AsFactor(), weight.AsFactor().Transposed()},
        epilogue);
  }

  void WeightGradient(Matrix x, Matrix grad, float* out) const {
    Run({x.columns, grad.columns, x.rows, x.AsFactor().Transposed(), grad.AsFactor()},
        Into(out, grad.columns));
  }

  void BiasGradient(Matrix grad, float* out) const {
    static constexpr float kOne = 1;
    Run({1, grad.columns, grad.rows, {&kOne, 0, 0}, grad.AsFactor()}, Into(out, grad.columns));
  }

  struct Storing {
    const cpu::DenseKernels& kernels;
    Rows<float> out;

    void operator()(const Block& block) const { kernels.Store(block, out); }
  };

  Storing Into(float* out, size_t columns) const { return {kernels, {out, columns}}; }

 private:
  void Run(const cpu::Product& product, cpu::Epilogue epilogue) const {
    if (product.rows == 0 || product.columns == 0) return;
    kernels.MultiplyInParallel(product, {0, product.rows}, executor_, epilogue);
  }

  const Executor* executor_;
};

class DenseCall {
 public:
  DenseCall(const siluet_dense* dense, const float* x, const Executor* executor)
      : layer_(*NotNull("dense", dense)),
        x_{"x", x, layer_.rows, layer_.inputs},
        weight_{"weight", layer_.weight, layer_.inputs, layer_.outputs},
        products_(executor),
        executor_(executor) {
    CheckActivation(layer_.activation, layer_.parameter);
    CheckProbability(layer_.p);
    if (CheckedCount({layer_.rows, layer_.outputs}) >> 34 != 0) {  // one word of Philox's counter
      Refuse("a dense layer's output must have fewer than 2^34 elements");
    }
  }

  void Forward(float* out, float* slope) const {
    const Matrix bias{"bias", layer_.bias, 1, layer_.outputs};
    CheckOutputs({Wide("out", out), Wide("slope", slope).Optional()},
                 {x_, weight_, bias.Optional()});
    const siluet_dropout dropout{layer_.activation, layer_.parameter, SILUET_FLOAT32, layer_.p,
                                 layer_.alpha,      layer_.seed,      layer_.stream,  nullptr};
    products_.Forward(x_, weight_, layer_.bias, [&](const Block& block) {
      products_.kernels.Activate(block, dropout, {out, layer_.outputs}, {slope, layer_.outputs});
    });
  }

  void Backward(const float* grad, const float* slope, siluet_dense_gradients gradients) const {
    const Matrix sums = Wide("the sums' gradient", gradients.sums);
    const Matrix of_x = Matrix{"x's gradient", gradients.x, x_.rows, x_.columns}.Optional();
    const Matrix of_weight =
        Matrix{"the weight's gradient", gradients.weight, weight_.rows, weight_.columns}.Optional();
    const Matrix of_bias =
        Matrix{"the bias's gradient", gradients.bias, 1, weight_.columns}.Optional();
    CheckOutputs({sums, of_x, of_weight, of_bias}, {x_, weight_});
    CheckOutputs({of_x, of_weight, of_bias}, {Wide("grad", grad), Wide("slope", slope)});
    sums.Place().CheckSameOrApart({Wide("grad", grad).Place(), Wide("slope", slope).Place()});

    ParallelFor(executor_, sums.rows * sums.columns, kTaskBytes / sizeof(float),
                [&](size_t begin, size_t end) {
                  for (size_t i = begin; i < end; ++i) {
                    gradients.sums[i] = slope[i] == 0 ? 0 : grad[i] * slope[i];
                  }
                });
    if (gradients.x != nullptr)
      products_.InputGradient(sums, weight_, products_.Into(gradients.x, x_.columns));
    if (gradients.weight != nullptr) products_.WeightGradient(x_, sums, gradients.weight);
    if (gradients.bias != nullptr) products_.BiasGradient(sums, gradients.bias);
  }

 private:
  Matrix Wide(const char* name, const float* data) const {
    return {name, data, layer_.rows, layer_.outputs};
  }

  const siluet_dense& layer_;
  Matrix x_;
  Matrix weight_;
  Products products_;
  const Executor* executor_;
};

class FeedForwardCall {
 public:
  FeedForwardCall(const siluet_feed_forward* block, const float* x, const Executor* executor)
      : block_(*NotNull("block", block)),
        x_(Narrow("x", x)),
        gate_weight_{"gate_weight", block_.gate_weight, block_.width, block_.hidden},
        up_weight_{"up_weight", block_.up_weight, block_.width, block_.hidden},
        down_weight_{"down_weight", block_.down_weight, block_.hidden, block_.width},
        wide_size_(CheckedCount({block_.rows, block_.hidden})),
        products_(executor) {
    CheckActivation(block_.activation, block_.parameter);
  }

  void Forward(float* out) const {
    CheckOutputs({Narrow("out", out), Saved(), {"workspace", block_.workspace, 1, wide_size_}},
                 {x_, gate_weight_, up_weight_, down_weight_});
    const Rows<float> product = Half(block_.workspace, 0);
    products_.Forward(x_, gate_weight_, nullptr, products_.Into(Gate().data, block_.hidden));
    products_.Forward(x_, up_weight_, nullptr, [&](const Block& block) {
      products_.kernels.Store(block, Up());
      Multiply(block, product);
    });
    products_.Forward(Wide(product), down_weight_, nullptr, products_.Into(out, block_.width));
  }

  void Backward(const float* grad_out, siluet_feed_forward_gradients gradients) const {
    const Matrix grad = Narrow("grad", grad_out);
    const size_t weights = CheckedCount({block_.width, block_.hidden});
    CheckOutputs({Narrow("x's gradient", gradients.x),
                  {"gate_weight's gradient", gradients.gate_weight, 1, weights},
                  {"up_weight's gradient", gradients.up_weight, 1, weights},
                  {"down_weight's gradient", gradients.down_weight, 1, weights},
                  {"workspace", block_.workspace, 2, wide_size_}},
                 {grad, x_, gate_weight_, up_weight_, down_weight_, Saved()});
    const Rows<float> of_gate = Half(block_.workspace, 0);
    const Rows<float> of_up = Half(block_.workspace, 1);

    // The product is computed again, into the place that the gate's gradient will then take.
    if (wide_size_ > 0) Multiply({{0, block_.rows}, {0, block_.hidden}, Up()}, of_gate);
    products_.WeightGradient(Wide(of_gate), grad, gradients.down_weight);
    products_.InputGradient(grad, down_weight_, [&](const Block& block) {
      const auto differentiate = [&, kernel = Kernel(Direction::kBackward)](
                                     const float* of_product, const float* gate, const float* up,
                                     float* out, float* grad_up) {
        kernel({.parameter = block_.parameter,
                .grad = of_product,
                .x = gate,
                .out = out,
                .up = up,
                .grad_up = grad_up},
               0, block.columns.Size());
      };
      block.ForEachRow(differentiate, Gate(), Up(), of_gate, of_up);
    });
    products_.WeightGradient(x_, Wide(of_gate), gradients.gate_weight);
    products_.WeightGradient(x_, Wide(of_up), gradients.up_weight);
    products_.InputGradient(Wide(of_gate), gate_weight_, products_.Into(gradients.x, block_.width));
    products_.InputGradient(Wide(of_up), up_weight_, [&](const Block& block) {
      const auto add = [&](const float* sums, float* total) {
        std::transform(sums, sums + block.columns.Size(), total, total, std::plus());
      };
      block.ForEachRow(add, Rows<float>{gradients.x, block_.width});
    });
  }

 private:
  Matrix Narrow(const char* name, const float* data) const {
    return {name, data, block_.rows, block_.width};
  }
  Matrix Wide(Rows<float> rows) const { return {"", rows.data, block_.rows, block_.hidden}; }
  Matrix Saved() const { return {"saved", block_.saved, 2, wide_size_}; }
  Rows<float> Half(float* array, size_t half) const {
    return {array + half * wide_size_, block_.hidden};
  }
  Rows<float> Gate() const { return Half(block_.saved, 0); }
  Rows<float> Up() const { return Half(block_.saved, 1); }

  cpu::Kernel Kernel(Direction direction) const {
    return ActiveTarget().gated_kernel(block_.activation, SILUET_FLOAT32, direction);
  }

  // product = f(gate) · up, for a block of `up`.
  void Multiply(const Block& block, Rows<float> product) const {
    const DefaultFloatModes modes;
    const auto multiply = [&, kernel = Kernel(Direction::kForward)](const float* up,
                                                                    const float* gate, float* out) {
      kernel({.parameter = block_.parameter, .x = gate, .out = out, .up = up}, 0,
             block.columns.Size());
    };
    block.ForEachRow(multiply, Gate(), product);
  }

  const siluet_feed_forward& block_;
  Matrix x_;
  Matrix gate_weight_;
  Matrix up_weight_;
  Matrix down_weight_;
  size_t wide_size_;
  Products products_;
};

}  // namespace
}  // namespace siluet

using namespace siluet;

siluet_status siluet_dense_forward(const siluet_dense* dense, const float* x, float* out,
                                   float* slope, const siluet_executor* executor) {
  return StatusOf([&] { DenseCall(dense, x, executor).Forward(out, slope); });
}

siluet_status siluet_dense_backward(const siluet_dense* dense, const float* grad, const float* x,
                                    const float* slope, siluet_dense_gradients gradients,
                                    const siluet_executor* executor) {
  return StatusOf([&] { DenseCall(dense, x, executor).Backward(grad, slope, gradients); });
}

siluet_status siluet_feed_forward_forward(const siluet_feed_forward* block, const float* x,
                                          float* out, const siluet_executor* executor) {
  return StatusOf([&] { FeedForwardCall(block, x, executor).Forward(out); });
}

siluet_status siluet_feed_forward_backward(const siluet_feed_forward* block, const float* grad,
                                           const float* x, siluet_feed_forward_gradients gradients,
                                           const siluet_executor* executor) {
  return StatusOf([&] { FeedForwardCall(block, x, executor).Backward(grad, gradients); });
}

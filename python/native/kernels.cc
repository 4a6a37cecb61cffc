#include "kernels.h"

#include <nanobind/stl/tuple.h>

#if __has_include(<sys/mman.h>)
#include <sys/mman.h>
#endif

#include <memory>
#include <stdexcept>
#include <tuple>

#include "conv.h"
#include "data.h"
#include "siluet/fused.h"
#include "siluet/siluet.hpp"

namespace nb = nanobind;

namespace siluet::python {
namespace {

using detail::check;

// Python passes each struct as a tuple of its fields.
using Function = std::tuple<unsigned, double, unsigned>;  // activation, parameter, dtype
using Matrix = std::tuple<Data, size_t, size_t>;
using GluOptions = std::tuple<double, double, size_t, size_t>;
using DropoutOptions = std::tuple<double, bool, uint64_t, uint64_t, Data>;
using NormShape = std::tuple<size_t, size_t, size_t, bool, size_t>;
using Quantization = std::tuple<double, int, bool>;

template <class Field>
Field Plain(Field field) {
  return field;
}
void* Plain(Data data) { return data.pointer; }

template <class Struct, class... Fields>
Struct Make(const Function& function, const std::tuple<Fields...>& fields) {
  const auto make = [&](const auto&... field) {
    return Struct{static_cast<siluet_activation>(get<0>(function)), get<1>(function),
                  static_cast<siluet_dtype>(get<2>(function)), Plain(field)...};
  };
  return std::apply(make, fields);
}

siluet_input_matrix In(const Matrix& m) { return {get<0>(m).pointer, get<1>(m), get<2>(m)}; }
siluet_output_matrix Out(const Matrix& m) { return {get<0>(m).pointer, get<1>(m), get<2>(m)}; }

siluet_dropout MakeDropout(const Function& function, const DropoutOptions& options) {
  const auto [p, alpha, seed, stream, seed_offset] = options;
  return Make<siluet_dropout>(
      function,
      std::tuple(p, alpha, seed, stream, static_cast<const uint64_t*>(seed_offset.pointer)));
}

// The address is that of torch_parallel_for, from PyTorch's stable C ABI.
Executor TorchExecutor(uintptr_t address) {
  const auto run = [](void* function, int64_t count, siluet_tasks tasks, void* job) {
    using ParallelFor = int32_t (*)(int64_t, int64_t, int64_t, siluet_tasks, void*);
    if (reinterpret_cast<ParallelFor>(function)(0, count, 1, tasks, job) != 0) {
      throw std::runtime_error("PyTorch's threads failed");
    }
  };
  return {run, reinterpret_cast<void*>(address)};  // NOLINT(performance-no-int-to-ptr)
}

// Only a hint, and only for the whole huge pages within the array.
void AdviseHugePages([[maybe_unused]] Data data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, data.pointer, bytes) == nullptr) return;
  madvise(data.pointer, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

// Defines a function whose arguments may be None.
template <class Scope, class Call, class Result, class... Arguments>
void Define(Scope& scope, const char* name, Call call, Result (Call::*)(Arguments...) const) {
  constexpr size_t kCount = sizeof...(Arguments) - (std::is_same_v<Scope, nb::module_> ? 0 : 1);
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    scope.def(name, call, (static_cast<void>(kIndex), nb::arg().none())...,
              nb::call_guard<nb::gil_scoped_release>());
  }(std::make_index_sequence<kCount>());
}

template <class Scope, class Call>
void Define(Scope& scope, const char* name, Call call) {
  Define(scope, name, call, &Call::operator());
}

void AddElementwise(nb::module_& m) {
  struct Call {
    siluet_activation activation;
    double parameter;
    siluet_dtype dtype;
  };
  Define(m, "forward", [](Function function, Data x, Data out, size_t count, const Executor* on) {
    const auto f = Make<Call>(function, std::tuple());
    check(siluet_forward(f.activation, f.parameter, f.dtype, x.pointer, out.pointer, count, on));
  });
  Define(m, "backward",
         [](Function function, Data grad, Data x, Data out, size_t count, const Executor* on) {
           const auto f = Make<Call>(function, std::tuple());
           check(siluet_backward(f.activation, f.parameter, f.dtype, grad.pointer, x.pointer,
                                 out.pointer, count, on));
         });
  Define(m, "quantized",
         [](Function function, Quantization from, Quantization to, Data x, Data out, size_t count) {
           const auto f = Make<Call>(function, std::tuple());
           const auto make = [](const Quantization& q) {
             return siluet_quantization{get<0>(q), get<1>(q), get<2>(q)};
           };
           check(siluet_quantized_forward(f.activation, f.parameter, make(from), make(to),
                                          x.pointer, out.pointer, count, nullptr));
         });
}

void AddGated(nb::module_& m) {
  Define(
      m, "glu_forward",
      [](Function f, GluOptions options, Matrix gate, Matrix up, Matrix out, const Executor* on) {
        const auto glu = Make<siluet_glu>(f, options);
        check(siluet_glu_forward(&glu, In(gate), In(up), Out(out), on));
      });
  Define(m, "glu_backward",
         [](Function f, GluOptions options, Matrix grad, Matrix gate, Matrix up, Matrix grad_gate,
            Matrix grad_up, const Executor* on) {
           const auto glu = Make<siluet_glu>(f, options);
           check(siluet_glu_backward(&glu, In(grad), In(gate), In(up), Out(grad_gate), Out(grad_up),
                                     on));
         });
}

void AddRandom(nb::module_& m) {
  Define(
      m, "dropout_forward",
      [](Function f, DropoutOptions options, Data x, Data out, size_t count, const Executor* on) {
        const siluet_dropout dropout = MakeDropout(f, options);
        check(siluet_dropout_forward(&dropout, x.pointer, out.pointer, count, on));
      });
  Define(
      m, "dropout_backward",
      [](Function f, DropoutOptions options, Data grad, Data x, Data out, size_t count,
         const Executor* on) {
        const siluet_dropout dropout = MakeDropout(f, options);
        check(siluet_dropout_backward(&dropout, grad.pointer, x.pointer, out.pointer, count, on));
      });
  Define(
      m, "lecun_normal",
      [](unsigned dtype, size_t fan_in, uint64_t seed, Data out, size_t count, const Executor* on) {
        check(siluet_lecun_normal(static_cast<siluet_dtype>(dtype), fan_in, seed, out.pointer,
                                  count, on));
      });
}

// Holds addresses only: the caller keeps the arrays alive.
void AddNorm(nb::module_& m) {
  using Norm = siluet_joined_norm;
  nb::class_<Norm> c(m, "Norm");
  Define(c, "__init__",
         [](Norm* self, Function f, NormShape shape, double eps, Data weight, Data bias, Data mean,
            Data variance) {
           const auto rest =
               std::tuple(eps, weight, bias, mean, variance, nullptr, nullptr, 0.0, nullptr);
           *self = {};
           self->norm = Make<siluet_norm>(f, std::tuple_cat(shape, rest));
         });
  c.def(
      "set_join",
      [](Norm& self, bool rms, unsigned join, Data other, Data sum, Data grad_sum,
         Data grad_other) {
        self = {self.norm,         rms,         static_cast<siluet_join>(join),
                other.pointer,     sum.pointer, grad_sum.pointer,
                grad_other.pointer};
      },
      nb::arg("rms"), nb::arg("join"), nb::arg("other").none(), nb::arg("sum").none(),
      nb::arg("grad_sum").none(), nb::arg("grad_other").none());
  c.def(
      "set_running",
      [](Norm& self, Data mean, Data variance, double momentum) {
        self.norm.running_mean = mean.pointer;
        self.norm.running_variance = variance.pointer;
        self.norm.momentum = momentum;
      },
      nb::arg().none(), nb::arg().none(), nb::arg());
  c.def("set_workspace",
        [](Norm& self, Data workspace) { self.norm.workspace = workspace.pointer; });
  c.def("workspace_size", [](const Norm& self, const Executor* on) {
    size_t bytes = 0;
    check(siluet_joined_norm_workspace_size(&self, on, &bytes));
    return bytes;
  });
  Define(c, "forward", [](const Norm& self, Data x, Data out, const Executor* on) {
    check(siluet_joined_norm_forward(&self, x.pointer, out.pointer, on));
  });
  Define(c, "backward",
         [](const Norm& self, Data grad, Data x, Data grad_x, Data grad_weight, Data grad_bias,
            const Executor* on) {
           check(siluet_joined_norm_backward(&self, grad.pointer, x.pointer, grad_x.pointer,
                                             grad_weight.pointer, grad_bias.pointer, on));
         });
  Define(c, "statistics", [](const Norm& self, Data x, const Executor* on) {
    check(siluet_batch_norm_statistics(&self.norm, x.pointer, on));
  });
  Define(c, "update_running", [](const Norm& self, size_t count, const Executor* on) {
    check(siluet_batch_norm_update_running(&self.norm, count, on));
  });
  Define(c, "apply", [](const Norm& self, Data x, Data out, const Executor* on) {
    check(siluet_joined_batch_norm_apply(&self, x.pointer, out.pointer, on));
  });
  Define(c, "parameter_gradients",
         [](const Norm& self, Data grad, Data x, Data grad_weight, Data grad_bias,
            const Executor* on) {
           check(siluet_joined_batch_norm_parameter_gradients(
               &self, grad.pointer, x.pointer, grad_weight.pointer, grad_bias.pointer, on));
         });
  Define(c, "input_gradient",
         [](const Norm& self, Data grad, Data x, Data grad_weight, Data grad_bias, size_t count,
            Data grad_x, const Executor* on) {
           check(siluet_batch_norm_input_gradient(&self.norm, grad.pointer, x.pointer,
                                                  grad_weight.pointer, grad_bias.pointer, count,
                                                  grad_x.pointer, on));
         });
  Define(c, "fold",
         [](const Norm& self, size_t fan_in, Data kernel, Data bias, const Executor* on) {
           check(siluet_batch_norm_fold(&self.norm, fan_in, kernel.pointer, bias.pointer, on));
         });
}

}  // namespace

void AddKernels(nb::module_& module) {
  ndarray_type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  data_ptr_name = PyUnicode_InternFromString("data_ptr");

  const nb::class_<Executor> executor(module, "Executor");
  module.def("advise_huge_pages", &AdviseHugePages);
  module.def("torch_executor", &TorchExecutor);
  module.def("cuda_executor", [](uintptr_t stream) {
    return cuda_executor(reinterpret_cast<void*>(stream));  // NOLINT(performance-no-int-to-ptr)
  });
  Executor unused{};
  module.attr("has_cuda") = siluet_cuda_executor(nullptr, &unused) == SILUET_OK;

  AddElementwise(module);
  AddGated(module);
  AddRandom(module);
  AddNorm(module);
  AddConvKernels(module);
}

}  // namespace siluet::python

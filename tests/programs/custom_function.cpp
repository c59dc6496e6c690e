// A custom autograd function in C++, as the operator custom::halve.
#include <ATen/ops/div.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

namespace custom {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Halve : torch::autograd::Function<Halve> {
  static at::Tensor forward(AutogradContext*, const at::Tensor& tensor) { return at::div(tensor, 2); }
  static variable_list backward(AutogradContext*, variable_list gradients) {
    return {at::div(gradients[0], 2)};
  }
};

TORCH_LIBRARY(custom, library) {
  library.def("halve", [](const at::Tensor& tensor) { return Halve::apply(tensor); });
}

}  // namespace custom

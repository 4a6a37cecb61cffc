// The activations and parameters that accuracy is measured on.
#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "siluet/siluet.h"

namespace siluet::accuracy {

struct Case {
  siluet_activation activation;
  double parameter;

  [[nodiscard]] std::string Label() const {
    const siluet_activation_info& info = *siluet_describe(activation);
    std::ostringstream label;
    label << info.name;
    if (info.parameter != nullptr) label << "(" << info.parameter << "=" << parameter << ")";
    return label.str();
  }
};

// Each activation with its default, and then with each of `parameters` if it takes one.
inline std::vector<Case> Cases(const std::vector<double>& parameters = {}) {
  std::vector<Case> cases;
  for (unsigned i = 0; i < SILUET_ACTIVATION_COUNT; ++i) {
    const auto activation = static_cast<siluet_activation>(i);
    const siluet_activation_info& info = *siluet_describe(activation);
    cases.push_back({activation, info.default_parameter});
    if (info.parameter == nullptr) continue;
    for (const double parameter : parameters) cases.push_back({activation, parameter});
  }
  return cases;
}

}  // namespace siluet::accuracy

// What the library offers, by name.

#include <array>
#include <string>
#include <string_view>

#include "runtime/checks.h"
#include "siluet/siluet.h"

namespace {

#define SILUET_PLAIN(NAME, name, Formula, definition) {#name, definition, nullptr, 0},
#define SILUET_TUNED(NAME, name, Formula, definition, parameter, default_parameter) \
  {#name, definition, #parameter, default_parameter},
constexpr std::array<siluet_activation_info, SILUET_ACTIVATION_COUNT> kActivations{
    {SILUET_ACTIVATIONS(SILUET_PLAIN, SILUET_TUNED)}};

siluet_activation Find(std::string_view name) {
  for (size_t i = 0; i < kActivations.size(); ++i) {
    if (name == kActivations[i].name) return static_cast<siluet_activation>(i);
  }
  std::string known;
  for (const siluet_activation_info& info : kActivations) known.append(", ").append(info.name);
  siluet::Refuse("unknown activation '", name.substr(0, 64), "'; choose from ", known.substr(2));
}

}  // namespace

const siluet_activation_info* siluet_describe(siluet_activation activation) {
  return activation < kActivations.size() ? &kActivations[activation] : nullptr;
}

siluet_status siluet_find_activation(const char* name, siluet_activation* activation) {
  using siluet::NotNull;
  return siluet::StatusOf(
      [&] { *NotNull("activation", activation) = Find(NotNull("name", name)); });
}

const char* siluet_version() { return SILUET_VERSION; }

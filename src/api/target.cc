#include "api/target.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <string>

#include "runtime/checks.h"

namespace siluet {

const cpu::Target& ChooseTarget(std::span<const cpu::Target> targets, std::string_view cap) {
  const auto is_named = [cap](std::string_view name) {
    return std::ranges::equal(cap, name, {}, [](unsigned char c) { return std::tolower(c); });
  };
  if (is_named("portable")) return targets.back();  // which on aarch64 is NEON

  const auto first =
      cap.empty() ? targets.begin() : std::ranges::find_if(targets, is_named, &cpu::Target::name);
  if (first == targets.end()) {
    std::string known;
    for (const cpu::Target& target : targets) known.append(", ").append(target.name);
    Refuse("SILUET_TARGET is '", cap, "'; choose from ", known.substr(2));
  }
  return *std::ranges::find_if(first, targets.end(), &cpu::Target::supported);
}

const cpu::Target& ActiveTarget() {
  static const cpu::Target& target = []() -> const cpu::Target& {
    const char* cap = std::getenv("SILUET_TARGET");
    return ChooseTarget(cpu::Targets(), cap != nullptr ? cap : "");
  }();
  return target;
}

}  // namespace siluet

siluet_status siluet_get_target(const char** name) {
  return siluet::StatusOf([&] { *siluet::NotNull("name", name) = siluet::ActiveTarget().name; });
}

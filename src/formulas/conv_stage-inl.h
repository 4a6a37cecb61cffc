// The arithmetic of a siluet_conv_stage that is done once for each channel.

namespace siluet::SILUET_TARGET {

struct StageArrays {
  SILUET_INLINE float Mean(size_t channel) const { return At(stage.mean, channel, 0); }
  SILUET_INLINE float Bias(size_t channel) const { return At(stage.bias, channel, 0); }
  SILUET_INLINE float Scale(size_t channel) const {
    return 1 / std::sqrt(Spread(channel)) * At(stage.weight, channel, 1);
  }

  // From Σ dz and Σ dz (x - mean), where dz is the gradient before the activation.
  SILUET_INLINE void SetGradients(size_t channel, Sums sums,
                                  const siluet_conv_gradients& wanted) const {
    const auto set = [channel](float* gradients, double value) {
      if (gradients != nullptr) gradients[channel] = static_cast<float>(value);
    };
    const double scale = Scale(channel);
    set(wanted.before_bias, sums.plain);
    set(wanted.before_weight, sums.weighted / std::sqrt(Spread(channel)));
    set(wanted.before_mean, -scale * sums.plain);
    set(wanted.before_variance, -scale * sums.weighted / (2.0 * Spread(channel)));
  }

  static SILUET_INLINE float At(const float* array, size_t index, float if_absent) {
    return array != nullptr ? array[index] : if_absent;
  }

  SILUET_INLINE float Spread(size_t channel) const {
    return stage.variance != nullptr ? stage.variance[channel] + static_cast<float>(stage.eps) : 1;
  }

  siluet_conv_stage stage;
};

}  // namespace siluet::SILUET_TARGET

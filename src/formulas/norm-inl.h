// Normalization's arithmetic: first for each statistic, in scalars, and then for each element.

namespace siluet::SILUET_TARGET {

// Σ a and Σ a · (x - centre). For statistics, a is x - centre too, and the centre is the first
// value, so that a large mean does not cancel the variance. For gradients, a is the activation's
// gradient and the centre is the mean.
struct Sums {
  double plain = 0;
  double weighted = 0;

  SILUET_INLINE Sums operator+(Sums other) const {
    return {plain + other.plain, weighted + other.weighted};
  }
};

// What x's gradient gains through the statistics: slope · (x - mean) + offset.
template <class T>
struct Feedback {
  T slope{};
  T offset{};
};

// From Σ w dz and Σ w dz x̂ over a statistic's values, and 1 over their number.
template <class T>
SILUET_INLINE Feedback<T> FeedbackOf(T inverse_deviation, T sum, T normalized_sum, T per_value) {
  const T factor = -inverse_deviation * per_value;
  return {factor * normalized_sum * inverse_deviation, factor * sum};
}

// 1 / count, or 0 for statistics that are constants.
template <class T>
T PerValue(size_t count) {
  return count > 0 ? 1 / static_cast<T>(count) : 0;
}

// A norm's arrays, with their element type T.
template <class T>
struct NormArrays {
  explicit NormArrays(const NormOperands& norm)
      : weight(static_cast<const T*>(norm.weight)),
        bias(static_cast<const T*>(norm.bias)),
        mean(static_cast<T*>(norm.mean)),
        variance(static_cast<T*>(norm.variance)),
        running_mean(static_cast<T*>(norm.running_mean)),
        running_variance(static_cast<T*>(norm.running_variance)),
        eps(static_cast<T>(norm.eps)),
        rms(norm.rms),
        momentum(norm.momentum) {}

  SILUET_INLINE T Weight(size_t channel) const { return weight != nullptr ? weight[channel] : 1; }
  SILUET_INLINE T Bias(size_t channel) const { return bias != nullptr ? bias[channel] : 0; }
  SILUET_INLINE T Mean(size_t i) const { return mean != nullptr && !rms ? mean[i] : 0; }
  SILUET_INLINE T InverseDeviation(size_t i) const {
    return variance != nullptr ? InverseDeviationOf(variance[i]) : 1;
  }
  SILUET_INLINE T InverseDeviationOf(T of_variance) const {
    return 1 / std::sqrt(of_variance + eps);
  }

  SILUET_INLINE void SetStatistics(size_t i, T new_mean, T new_variance) const {
    if (mean != nullptr) mean[i] = new_mean;
    variance[i] = new_variance;
  }

  // RMSNorm's sums must have been taken about a centre of 0.
  SILUET_INLINE void SetStatistics(size_t i, T centre, Sums sums, size_t count) const {
    const double offset = rms ? 0 : sums.plain / static_cast<double>(count);
    const double spread = sums.weighted / static_cast<double>(count) - offset * offset;
    SetStatistics(i, static_cast<T>(centre + offset), static_cast<T>(spread < 0 ? 0 : spread));
  }

  // As in PyTorch, the running variance is the unbiased one.
  SILUET_INLINE void UpdateRunning(size_t i, size_t count) const {
    const double unbiased =
        variance[i] * (static_cast<double>(count) / static_cast<double>(count - 1));
    running_mean[i] = static_cast<T>((1 - momentum) * running_mean[i] + momentum * mean[i]);
    running_variance[i] =
        static_cast<T>((1 - momentum) * running_variance[i] + momentum * unbiased);
  }

  // In BatchNorm, the sums that feed back are the parameters' gradients times the weight.
  SILUET_INLINE Feedback<T> BatchFeedback(size_t channel, const void* grad_weight,
                                          const void* grad_bias, T per_value) const {
    if (per_value == 0) return {};
    return FeedbackOf(InverseDeviation(channel),
                      Weight(channel) * static_cast<const T*>(grad_bias)[channel],
                      Weight(channel) * static_cast<const T*>(grad_weight)[channel], per_value);
  }

  // RMSNorm subtracts no mean, so nothing feeds back through one.
  SILUET_INLINE Feedback<T> RowFeedback(T inverse_deviation, T sum, T normalized_sum,
                                        T per_value) const {
    return FeedbackOf<T>(inverse_deviation, rms ? 0 : sum, normalized_sum, per_value);
  }

  const T* weight;
  const T* bias;
  T* mean;
  T* variance;
  T* running_mean;
  T* running_variance;
  T eps;
  bool rms;
  double momentum;
};

// The mean goes first: folded into the bias, a large one would cancel.
template <class V>
SILUET_INLINE V Normalized(V x, V mean, V scale, V bias) {
  return MulAdd(Sub(x, mean), scale, bias);
}

// x̂, for the norms whose weight varies along a statistic's values and so cannot join the scale.
template <class V>
SILUET_INLINE V Standardized(V x, V mean, V inverse_deviation) {
  return Mul(Sub(x, mean), inverse_deviation);
}

template <class V>
SILUET_INLINE V InputGradient(V dz, V x, V mean, V scale, Feedback<V> feedback) {
  return MulAdd(dz, scale, Normalized(x, mean, feedback.slope, feedback.offset));
}

}  // namespace siluet::SILUET_TARGET

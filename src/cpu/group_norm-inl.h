// GroupNorm, a sample at a time. Threads share each large sample, or else take chunks of samples.

namespace siluet::SILUET_TARGET {

template <class T>
class GroupNorm {
 public:
  explicit GroupNorm(const siluet_norm& norm)
      : norm_(norm),
        sample_bytes_(norm.channels * norm.spatial * ElementSize(norm.dtype)),
        chunks_(norm.channels * norm.spatial >= kSharedSampleElements
                    ? 1
                    : std::clamp<size_t>(norm.batch * norm.channels * norm.spatial / kChunkElements,
                                         1, std::min(kMostChunks, norm.batch))),
        // The parameters' gradients so far, and then one sample's sums.
        chunk_doubles_(2 * norm.channels * (1 + ChannelGrid<T>(Sample(0, nullptr)).Chunks())) {}

  size_t WorkspaceDoubles() const { return chunks_ * chunk_doubles_; }

  void Forward(const void* x, void* out, const Executor* executor) const {
    ForEachSample(executor, [&](const auto& sample, size_t n, SumArrays) HWY_ATTR {
      sample.Statistics(At(x, n));
      sample.Apply(At(x, n), At(out, n));
    });
  }

  void Backward(GradientInputs inputs, void* grad_x, ParameterGradients gradients,
                const Executor* executor) const {
    const NormArrays<T> arrays(norm_);
    const size_t group_size = norm_.channels / norm_.groups;
    ForEachSample(executor, [&](const auto& sample, size_t n, SumArrays totals) HWY_ATTR {
      const GradientInputs sample_inputs{At(inputs.grad, n), At(inputs.x, n)};
      const SumArrays sums = sample.ParameterGradients(sample_inputs, At(grad_x, n));
      for (size_t group = 0; group < norm_.groups; ++group) {
        Sums in_group;
        for (size_t c = group * group_size; c < (group + 1) * group_size; ++c) {
          totals.plain[c] += sums.plain[c];
          totals.weighted[c] += sums.weighted[c];
          in_group = in_group +
                     Sums{arrays.Weight(c) * sums.plain[c], arrays.Weight(c) * sums.weighted[c]};
        }
        sums.plain[group] = in_group.plain;  // over a channel that is done with
        sums.weighted[group] = in_group.weighted;
      }
      const auto feedback = [&](size_t group) HWY_ATTR {
        return FeedbackOf<T>(arrays.InverseDeviation(n * norm_.groups + group), sums.plain[group],
                             sums.weighted[group], PerValue<T>(group_size * norm_.spatial));
      };
      sample.InputGradient(sample_inputs, feedback, At(grad_x, n), true);
    });
    StoreGradients<T>(Total(Workspace(0), norm_.channels, chunks_, chunk_doubles_), norm_.channels,
                      gradients);
  }

 private:
  static constexpr size_t kSharedSampleElements = size_t{1} << 20;

  const void* At(const void* array, size_t n) const {
    return static_cast<const char*>(array) + n * sample_bytes_;
  }
  void* At(void* array, size_t n) const { return static_cast<char*>(array) + n * sample_bytes_; }
  double* Workspace(size_t chunk) const {
    return static_cast<double*>(norm_.workspace) + chunk * chunk_doubles_;
  }

  siluet_norm Sample(size_t n, double* workspace) const {
    siluet_norm sample = norm_;
    sample.batch = 1;
    sample.mean = static_cast<T*>(norm_.mean) + n * norm_.groups;
    sample.variance = static_cast<T*>(norm_.variance) + n * norm_.groups;
    sample.workspace = workspace;
    return sample;
  }

  template <class Visit>
  void ForEachSample(const Executor* executor, const Visit& visit) const {
    const Executor* within_sample = chunks_ == 1 ? executor : &kSerialExecutor;
    ParallelFor(executor, chunks_, 1, [&](size_t begin, size_t end) HWY_ATTR {
      for (size_t chunk = begin; chunk < end; ++chunk) {
        const SumArrays totals = ZeroSumsAt(Workspace(chunk), norm_.channels);
        const size_t last = ChunkStart(chunk + 1, chunks_, norm_.batch);
        for (size_t n = ChunkStart(chunk, chunks_, norm_.batch); n < last; ++n) {
          WithChannelNorm<T>(Sample(n, Workspace(chunk) + 2 * norm_.channels), within_sample,
                             [&](const auto& sample) HWY_ATTR { visit(sample, n, totals); });
        }
      }
    });
  }

  siluet_norm norm_;
  size_t sample_bytes_;
  size_t chunks_;
  size_t chunk_doubles_;
};

}  // namespace siluet::SILUET_TARGET

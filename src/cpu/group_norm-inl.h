// GroupNorm, a slab at a time: a sample, or in NCHW as many of its groups as stay in cache between
// the passes. Threads share each large sample, or else take chunks of samples.

namespace siluet::SILUET_TARGET {

template <class T>
class GroupNorm {
 public:
  explicit GroupNorm(const NormOperands& norm)
      : norm_(norm),
        group_size_(norm.channels / norm.groups),
        shares_samples_(norm.channels * norm.spatial >= kSharedSampleElements),
        slab_groups_(SlabGroups()),
        chunks_(shares_samples_
                    ? 1
                    : std::clamp<size_t>(norm.batch * norm.channels * norm.spatial / kChunkElements,
                                         1, std::min(kMostChunks, norm.batch))),
        // The parameters' gradients so far, and then one slab's sums.
        chunk_doubles_(2 * norm.channels + 2 * slab_groups_ * group_size_ *
                                               ChannelGrid<T>(NormOf({}, nullptr)).Chunks()) {}

  size_t WorkspaceDoubles() const { return chunks_ * chunk_doubles_; }

  void Forward(const void* x, void* out, const Executor* executor) const {
    const size_t slab_elements = slab_groups_ * group_size_ * norm_.spatial;
    ForEachSlab(executor, [&](const auto& norm, Slab slab, SumArrays) HWY_ATTR {
      norm.Statistics(At(x, slab));
      norm.Apply(At(x, slab), At(out, slab), slab_elements <= kChunkElements ? slab_elements : 0);
    });
  }

  void Backward(GradientInputs inputs, void* grad_x, ParameterGradients gradients,
                const Executor* executor) const {
    const NormArrays<T> arrays(norm_);
    ForEachSlab(executor, [&](const auto& norm, Slab slab, SumArrays totals) HWY_ATTR {
      const GradientInputs slab_inputs{At(inputs.grad, slab), At(inputs.x, slab)};
      const SumArrays sums = norm.ParameterGradients(slab_inputs, At(grad_x, slab));
      for (size_t group = 0; group < slab_groups_; ++group) {
        Sums in_group;
        for (size_t c = group * group_size_; c < (group + 1) * group_size_; ++c) {
          const size_t channel = FirstChannel(slab) + c;
          const T weight = arrays.Weight(channel);
          totals.plain[channel] += sums.plain[c];
          totals.weighted[channel] += sums.weighted[c];
          in_group = in_group + Sums{weight * sums.plain[c], weight * sums.weighted[c]};
        }
        sums.plain[group] = in_group.plain;  // over a channel that is done with
        sums.weighted[group] = in_group.weighted;
      }
      const auto feedback = [&](size_t group) HWY_ATTR {
        return FeedbackOf<T>(arrays.InverseDeviation(FirstStatistic(slab) + group),
                             sums.plain[group], sums.weighted[group],
                             PerValue<T>(group_size_ * norm_.spatial));
      };
      norm.InputGradient(slab_inputs, feedback, At(grad_x, slab), true);
    });
    StoreGradients<T>(Total(Workspace(0), norm_.channels, chunks_, chunk_doubles_), norm_.channels,
                      gradients);
  }

 private:
  static constexpr size_t kSharedSampleElements = size_t{1} << 20;

  struct Slab {
    size_t sample;
    size_t first_group;
  };

  // A divisor of the number of groups.
  size_t SlabGroups() const {
    if (norm_.channels_last || shares_samples_) return norm_.groups;
    size_t groups =
        std::clamp<size_t>(kChunkElements / (group_size_ * norm_.spatial), 1, norm_.groups);
    while (norm_.groups % groups != 0) --groups;
    return groups;
  }

  size_t FirstChannel(Slab slab) const { return slab.first_group * group_size_; }
  size_t FirstStatistic(Slab slab) const { return slab.sample * norm_.groups + slab.first_group; }
  size_t Bytes(Slab slab) const {
    return FirstStatistic(slab) * group_size_ * norm_.spatial * ElementSize(norm_.dtype);
  }
  const void* At(const void* array, Slab slab) const {
    return static_cast<const char*>(array) + Bytes(slab);
  }
  void* At(void* array, Slab slab) const { return static_cast<char*>(array) + Bytes(slab); }
  double* Workspace(size_t chunk) const {
    return static_cast<double*>(norm_.workspace) + chunk * chunk_doubles_;
  }

  NormOperands NormOf(Slab slab, double* workspace) const {
    const auto from_channel = [&](const void* array) HWY_ATTR {
      return array != nullptr ? static_cast<const T*>(array) + FirstChannel(slab) : nullptr;
    };
    NormOperands norm = norm_;
    norm.batch = 1;
    norm.groups = slab_groups_;
    norm.channels = slab_groups_ * group_size_;
    norm.weight = from_channel(norm_.weight);
    norm.bias = from_channel(norm_.bias);
    norm.mean = static_cast<T*>(norm_.mean) + FirstStatistic(slab);
    norm.variance = static_cast<T*>(norm_.variance) + FirstStatistic(slab);
    if (norm_.join.other != nullptr) norm.join.other = At(norm_.join.other, slab);
    if (norm_.join.grad_other != nullptr) norm.join.grad_other = At(norm_.join.grad_other, slab);
    norm.workspace = workspace;
    return norm;
  }

  template <class Visit>
  void ForEachSlab(const Executor* executor, const Visit& visit) const {
    const Executor* within_slab = chunks_ == 1 ? executor : &kSerialExecutor;
    ParallelFor(executor, chunks_, 1, [&](size_t begin, size_t end) HWY_ATTR {
      for (size_t chunk = begin; chunk < end; ++chunk) {
        const SumArrays totals = ZeroSumsAt(Workspace(chunk), norm_.channels);
        const size_t last = ChunkStart(chunk + 1, chunks_, norm_.batch) * norm_.groups;
        for (size_t i = ChunkStart(chunk, chunks_, norm_.batch) * norm_.groups; i < last;
             i += slab_groups_) {
          const Slab slab{i / norm_.groups, i % norm_.groups};
          WithChannelNorm<T>(NormOf(slab, Workspace(chunk) + 2 * norm_.channels), within_slab,
                             [&](const auto& norm) HWY_ATTR { visit(norm, slab, totals); });
        }
      }
    });
  }

  NormOperands norm_;
  size_t group_size_;
  bool shares_samples_;
  size_t slab_groups_;
  size_t chunks_;
  size_t chunk_doubles_;
};

}  // namespace siluet::SILUET_TARGET

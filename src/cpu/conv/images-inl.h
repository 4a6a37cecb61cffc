// Channels-last images in memory, and the scratch rows in which patches of them are computed.
//
// A scratch row holds one pixel in float32, and is a whole number of cache lines long. So only the
// loads and stores that touch the caller's arrays need a mask.

namespace siluet::SILUET_TARGET {

using cpu::Patch;
using cpu::Range;
using cpu::Rows;
using Floats = Lanes<float>;
using Column = Spot<float>;

inline constexpr size_t kFloatLanes = Storage<float>::kElements;

inline size_t PaddedWidth(size_t channels) { return cpu::RoundUp(channels, cpu::kLine); }

// Calls visit(column) for each vector's worth of channels.
template <class Visit>
SILUET_INLINE void ForEachColumn(size_t channels, const Visit& visit) {
  size_t first = 0;
  for (; first + kFloatLanes <= channels; first += kFloatLanes) visit(Column{first, kFloatLanes});
  if (first < channels) visit(Column{first, channels - first});
}

// The same column of a scratch row, or of another array that is padded.
SILUET_INLINE Column Padded(Column column) { return {column.index, kFloatLanes}; }

inline void CopyRows(Rows<const float> from, Rows<float> to, size_t rows, size_t channels) {
  for (size_t row = 0; row < rows; ++row) {
    ForEachColumn(channels, [=](Column column) SILUET_LAMBDA {
      column.Store(column.Load(from.At(row)), to.At(row));
    });
  }
}

// What a thread has beside its convolution's own scratch rows.
struct Worker {
  Worker(cpu::Arena& arena, size_t widest_row) {
    for (float*& memory : spare)
      memory = arena.Take<float>(PiecePixels(widest_row) * widest_row + kPiece);
  }

  // A stage takes this many pixels through all its steps, within the first-level cache.
  static size_t PiecePixels(size_t row_width) { return std::max<size_t>(kPiece / row_width, 8); }

  // Calls visit(column) for each of a piece's, and prefetches between them. `work` is the
  // lookahead's, for one vector.
  template <class Visit>
  SILUET_INLINE void ForEachColumn(const Patch& piece, size_t work, const Visit& visit) {
    SILUET_TARGET::ForEachColumn(piece.channels.Size(), [&](Column column) SILUET_LAMBDA {
      lookahead.Advance(piece.pixels.Size() * work);
      visit(column);
    });
  }

  static constexpr size_t kPiece = 1536;

  std::array<float*, 2> spare;  // each with room for a piece
  cpu::Lookahead lookahead;
  cpu::Task task{};
};

// One array, or several that are concatenated along the channels.
class Images {
 public:
  // If `data` is null, there are none.
  Images(siluet_dtype dtype, const void* data, size_t channels, size_t stride = 0) : dtype_(dtype) {
    if (data != nullptr) Append({data, channels, stride});
  }

  Images(siluet_dtype dtype, std::span<const siluet_conv_part> parts) : dtype_(dtype) {
    for (const siluet_conv_part& part : parts) Append(part);
  }

  // Dense arrays with the shapes of those parts. If `data` is null, there are none.
  Images(siluet_dtype dtype, std::span<const siluet_conv_part> parts, void* const* data)
      : dtype_(dtype) {
    for (size_t i = 0; data != nullptr && i < parts.size(); ++i) {
      Append({data[i], parts[i].channels, 0});
    }
  }

  explicit operator bool() const { return count_ > 0; }

  // The patch where it lies, if that is in one float32 array. Otherwise its data is null.
  Rows<float> Direct(const Patch& patch) const {
    for (const Part& part : Parts()) {
      if (dtype_ == SILUET_FLOAT32 && part.channels.begin <= patch.channels.begin &&
          patch.channels.end <= part.channels.end) {
        return part.RowsAt<float>(patch.pixels.begin, patch.channels.begin);
      }
    }
    return {};
  }

  // The patch where it lies, or else its copy in `buffer`.
  Rows<const float> Read(const Patch& patch, Rows<float> buffer) const {
    if (const Rows<float> direct = Direct(patch); direct.data != nullptr) return direct.Const();
    ForEachPart(patch, [&]<class Stored>(Rows<Stored> rows, size_t first, size_t count) HWY_ATTR {
      if constexpr (std::is_same_v<Stored, float>) {
        CopyRows(rows.Const(), buffer.From(0, first), patch.pixels.Size(), count);
      } else {
        for (size_t i = 0; i < patch.pixels.Size(); ++i)
          WidenRun(rows.At(i), buffer.At(i, first), count);
      }
    });
    return buffer.Const();
  }

  // Where to compute a patch that is then given to Write.
  Rows<float> Open(const Patch& patch, Rows<float> buffer) const {
    const Rows<float> direct = Direct(patch);
    return direct.data != nullptr ? direct : buffer;
  }

  void Write(const Patch& patch, Rows<const float> values) const {
    ForEachPart(patch, [&]<class Stored>(Rows<Stored> rows, size_t first, size_t count) HWY_ATTR {
      if constexpr (std::is_same_v<Stored, float>) {
        if (rows.data == values.data) return;
        CopyRows(values.From(0, first), rows, patch.pixels.Size(), count);
      } else {
        for (size_t i = 0; i < patch.pixels.Size(); ++i)
          NarrowRun(values.At(i, first), rows.At(i), count);
      }
    });
  }

  // Tells the lookahead that this patch comes next.
  void Announce(const Patch& patch, cpu::Lookahead& lookahead,
                cpu::Use use = cpu::Use::kRead) const {
    if (patch.pixels.Size() == 0) return;
    ForEachPart(patch, [&]<class Stored>(Rows<Stored> rows, size_t, size_t count) HWY_ATTR {
      lookahead.Add(use, Address(rows.data, 0), count * sizeof(Stored), patch.pixels.Size(),
                    rows.stride * sizeof(Stored));
    });
  }

 private:
  struct Part {
    template <class Stored>
    Rows<Stored> RowsAt(size_t pixel, size_t channel) const {
      return Rows<Stored>{static_cast<Stored*>(data), stride}.From(pixel, channel - channels.begin);
    }

    void* data;
    size_t stride;
    Range channels;
  };

  void Append(const siluet_conv_part& part) {
    const size_t first = count_ > 0 ? parts_[count_ - 1].channels.end : 0;
    parts_[count_++] = {const_cast<void*>(part.data),
                        part.stride > 0 ? part.stride : part.channels,
                        {first, first + part.channels}};
  }

  std::span<const Part> Parts() const { return {parts_.data(), count_}; }

  // Calls visit(rows in memory, their first channel within the patch, their number of channels).
  template <class Visit>
  void ForEachPart(const Patch& patch, const Visit& visit) const {
    for (const Part& part : Parts()) {
      const size_t begin = std::max(part.channels.begin, patch.channels.begin);
      const size_t end = std::min(part.channels.end, patch.channels.end);
      if (begin >= end) continue;
      const auto visit_as = [&]<class Stored>() HWY_ATTR {
        visit(part.RowsAt<Stored>(patch.pixels.begin, begin), begin - patch.channels.begin,
              end - begin);
      };
      if (dtype_ == SILUET_FLOAT32) visit_as.template operator()<float>();
      if (dtype_ == SILUET_FLOAT16) visit_as.template operator()<hwy::float16_t>();
      if (dtype_ == SILUET_BFLOAT16) visit_as.template operator()<hwy::bfloat16_t>();
    }
  }

  siluet_dtype dtype_;
  std::array<Part, SILUET_CONV_MAX_PARTS> parts_;
  size_t count_ = 0;
};

}  // namespace siluet::SILUET_TARGET

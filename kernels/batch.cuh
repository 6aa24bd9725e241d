// How the host describes a ragged batch.

// Must match distmfcc.audio.batch.Encoding.
enum Encoding { INT16 = 0, FLOAT32 = 1, PREPARED = 2 };

// Must match distmfcc.audio.batch.CLIP_COLUMNS.
struct Clip {
  long long offset;  // of its first byte in the batch, or among the prepared samples
  long long size;
  long long samples;
  long long encoding;
  long long rate;
  long long seed;
};

// Scaling by a power of two is exact, so 16-bit samples and floats give the same bits.
template <class Sample>
constexpr float UNIT = sizeof(Sample) == sizeof(short) ? 1.0f / 32768 : 1.0f;

// The clip c whose share of the work holds an item: bounds[c] <= item < bounds[c + 1].
__device__ inline long long owner_of(long long item, const long long* __restrict__ bounds,
                                     long long clips) {
  long long low = 0, high = clips;
  while (high - low > 1) {
    const long long middle = (low + high) / 2;
    (bounds[middle] <= item ? low : high) = middle;
  }
  return low;
}

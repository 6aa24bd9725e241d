// Gaussian noise that depends only on a clip's seed and a sample's position.

// Must match distmfcc.dsp.dither.gaussian_noise.
__device__ __forceinline__ float gaussian_noise(unsigned long long draw) {
  unsigned long long bits = (draw + 1) * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  bits ^= bits >> 31;
  const float radius = (unsigned)((bits >> 40) + 1) * 0x1p-24f;
  const float turn = (unsigned)(bits & 0xFFFFFF) * 0x1p-24f;
  return sqrtf(-2 * logf(radius)) * cospif(2 * turn);
}

// One block per piece of DITHER_PIECE samples; a piece never spans two clips.
//
//   out      [bytes of prepared samples]  the targets' are written once
//   batch    [bytes in the batch]
//   sources  [clips]                      one that is PREPARED is its own target
//   targets  [clips]
//   bounds   [clips + 1]                  where each clip's pieces start, and the last one's end
extern "C" __global__ void dither(unsigned char* out, const unsigned char* __restrict__ batch,
                                  const Clip* __restrict__ sources, const Clip* __restrict__ targets,
                                  const long long* __restrict__ bounds, long long clips) {
  const long long clip = owner_of(blockIdx.x, bounds, clips);
  const Clip source = sources[clip];
  const unsigned char* in = (source.encoding == PREPARED ? out : batch) + source.offset;
  float* samples = reinterpret_cast<float*>(out + targets[clip].offset);
  const long long first = (blockIdx.x - bounds[clip]) * DITHER_PIECE;
  const long long end = min(first + DITHER_PIECE, source.samples);
  for (long long i = first + threadIdx.x; i < end; i += blockDim.x) {
    const float sample = source.encoding == INT16 ? reinterpret_cast<const short*>(in)[i] * UNIT<short>
                                                  : reinterpret_cast<const float*>(in)[i];
    samples[i] = fmaf(DITHER, gaussian_noise(source.seed + i), sample);
  }
}

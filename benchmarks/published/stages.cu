// The stages of `mfcc-12` before and after the FFT, a kernel each. Clips are of one length.
//
// A kernel has a thread per output and takes their number last, or a block per TILE_FRAMES frames
// and takes the number of frames last.

#include "output.cuh"

constexpr int PAIRS = FFT_SIZE / 2, BINS = PAIRS + 1, WARPS = THREADS / 32, QUADS = BANDS / 4;
static_assert(TILE_FRAMES == 32 && WARPS * 4 == BANDS, "a lane per frame, a warp per four bands");

// Rows of odd length keep the lanes, which each read their own, in different banks.
struct Shared {
  float spectra[TILE_FRAMES][BINS];
  float bands[TILE_FRAMES][BANDS + 1];
};
__shared__ Shared shared;
__shared__ LogMelRow log_mel[TILE_FRAMES];

__device__ __forceinline__ unsigned thread_number() { return blockIdx.x * THREADS + threadIdx.x; }

__device__ __forceinline__ long long first_frame() { return (long long)blockIdx.x * TILE_FRAMES; }

__device__ __forceinline__ int frames_in_tile(long long frames) {
  return min(frames - first_frame(), (long long)TILE_FRAMES);
}

extern "C" __global__ void preemphasise(float* __restrict__ out, const short* __restrict__ in,
                                        long long clip_samples, long long samples) {
  const unsigned i = thread_number();
  if (i < samples) out[i] = in[i] - (i % (unsigned)clip_samples ? PREEMPHASIS * in[i - 1] : 0);
}

// Windows `clip_frames` frames of each clip, after the first `skipped`. A thread has two samples.
extern "C" __global__ void cut_frames(float2* __restrict__ out, const float* __restrict__ in,
                                      const float2* __restrict__ window, long long clip_samples,
                                      long long clip_frames, long long skipped, long long pairs) {
  const unsigned i = thread_number(), frame = i / PAIRS, pair = i % PAIRS;
  if (i >= pairs) return;
  const float* clip = in + frame / (unsigned)clip_frames * clip_samples;
  const long long at = (frame % (unsigned)clip_frames + skipped) * HOP + 2 * pair;
  out[i] = {at < clip_samples ? clip[at] * window[pair].x : 0,
            at + 1 < clip_samples ? clip[at + 1] * window[pair].y : 0};
}

// What both kinds of filter share. `filter(bands, spectrum, warp)` does a warp's part of one frame.
template <class Filter>
__device__ __forceinline__ void filter_tile(float* __restrict__ out, const float* __restrict__ in,
                                            long long all_frames, Filter filter) {
  const int frames = frames_in_tile(all_frames), lane = threadIdx.x % 32;
  in += first_frame() * BINS;
  out += first_frame() * BANDS;
  float* spectra = reinterpret_cast<float*>(shared.spectra);
#pragma unroll
  for (int start = 0; start < TILE_FRAMES * BINS; start += THREADS) {
    const int i = start + threadIdx.x;
    if (i < TILE_FRAMES * BINS) spectra[i] = in[min(i, frames * BINS - 1)];
  }
  __syncthreads();
  filter(shared.bands[lane], shared.spectra[lane], threadIdx.x / 32);
  __syncthreads();
  for (int i = threadIdx.x; i < frames * BANDS; i += THREADS) out[i] = shared.bands[i / BANDS][i % BANDS];
}

//   weights  [BINS][BANDS]
extern "C" __global__ void __launch_bounds__(THREADS)
dense_mel(float* __restrict__ out, const float* __restrict__ in, const float4* __restrict__ weights,
          long long frames) {
  filter_tile(out, in, frames, [&](float* bands, const float* spectrum, int warp) {
    float sums[4] = {};
#pragma unroll 8
    for (int bin = 0; bin < BINS; ++bin) {
      const float4 four = weights[bin * QUADS + warp];
      const float power = spectrum[bin];
      sums[0] += four.x * power, sums[1] += four.y * power;
      sums[2] += four.z * power, sums[3] += four.w * power;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) bands[4 * warp + i] = sums[i];
  });
}

// The tables are those of `MelRows`. Warps take bands in turn, since the high ones are the long ones.
extern "C" __global__ void __launch_bounds__(THREADS)
csr_mel(float* __restrict__ out, const float* __restrict__ in, const float* __restrict__ weights,
        const int* __restrict__ offsets, const int* __restrict__ first_bin, long long frames) {
  filter_tile(out, in, frames, [&](float* bands, const float* spectrum, int warp) {
#pragma unroll
    for (int round = 0; round < 4; ++round) {
      const int band = round * WARPS + warp, end = offsets[band + 1];
      float sum = 0;
      for (int at = offsets[band], bin = first_bin[band]; at < end; ++at, ++bin) {
        sum += weights[at] * spectrum[bin];
      }
      bands[band] = sum;
    }
  });
}

extern "C" __global__ void logarithm(float* bands, long long count) {
  const unsigned i = thread_number();
  if (i < count) bands[i] = LOG_GAIN * logf(bands[i] == 0 ? FLOOR : bands[i]);
}

//   cosines  [BANDS][CEPSTRA]
extern "C" __global__ void plain_dct(float* __restrict__ out, const float* __restrict__ in,
                                     const float* __restrict__ cosines, long long count) {
  const unsigned i = thread_number();
  if (i >= count) return;
  const float* bands = in + (long long)(i / CEPSTRA) * BANDS;
  float sum = 0;
  for (int band = 0; band < BANDS; ++band) sum += cosines[band * CEPSTRA + i % CEPSTRA] * bands[band];
  out[i] = sum;
}

// The package's DCT, whose weights are part of the instructions.
extern "C" __global__ void __launch_bounds__(THREADS)
tuned_dct(float* __restrict__ out, const float4* __restrict__ in, long long all_frames) {
  const int frames = frames_in_tile(all_frames), frame = threadIdx.x / QUADS;
  float4* row = reinterpret_cast<float4*>(log_mel[frame].bands);
  if (frame < frames) row[threadIdx.x % QUADS] = in[first_frame() * QUADS + threadIdx.x];
  __syncthreads();
  store_cepstra(out + first_frame() * CEPSTRA, log_mel, frames);
}

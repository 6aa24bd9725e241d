// The samples of WAV files, of any width and byte order, as mono.

// Samples lie at any address, so they are put together from bytes.
__device__ __forceinline__ float pcm_sample(const unsigned char* at, int width, bool big_endian,
                                            bool is_float) {
  unsigned long long bits = 0;
  for (int i = 0; i < width; ++i) bits = bits << 8 | at[big_endian ? i : width - 1 - i];
  if (is_float) return width == 8 ? (float)__longlong_as_double(bits) : __uint_as_float(bits);
  const unsigned top = (unsigned)bits << (32 - 8 * width);
  return (int)(width == 1 ? top ^ 0x80000000u : top) * 0x1p-31f;  // only 8 bits are unsigned
}

// One block per piece of PCM_PIECE samples; a piece never spans two files.
//
//   out       [bytes of mono samples]  each file's are written once, from its target on
//   outcomes  [files]                  DECLINED where a sample is NaN or beyond LARGEST_SAMPLE
//   batch     [bytes of files]         the host has checked that each file holds its samples
//   files     [files]
//   owners    [gridDim.x]              the file of each piece
//
// Must match distmfcc.audio.decoders.pcm_blocks.
extern "C" __global__ void convert_pcm(unsigned char* __restrict__ out, long long* outcomes,
                                       const unsigned char* __restrict__ batch,
                                       const File* __restrict__ files,
                                       const int* __restrict__ owners) {
  const int owner = owners[blockIdx.x];
  const File file = files[owner];
  const Mixer mixer(file);
  const int width = file.depth / 8;
  const long long first = (blockIdx.x - file.first_piece) * PCM_PIECE;
  const long long end = min(first + PCM_PIECE, file.samples);

  for (long long i = first + threadIdx.x; i < end; i += blockDim.x) {
    const unsigned char* instant = batch + file.start + i * mixer.channels * width;
    float mono = 0;
    for (int channel = 0; channel < mixer.channels; ++channel) {
      if (!mixer.needs(channel)) continue;
      const unsigned char* at = instant + channel * width;
      mixer.take(mono, channel, pcm_sample(at, width, file.big_endian, file.codec == FLOATS));
    }
    if (!(fabsf(mono) <= LARGEST_SAMPLE)) outcomes[owner] = DECLINED;
    if (file.encoding == INT16) {
      reinterpret_cast<short*>(out + file.target)[i] = (short)(mono * 32768);
    } else {
      reinterpret_cast<float*>(out + file.target)[i] = mono;
    }
  }
}

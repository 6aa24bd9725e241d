// From the frames of FLAC files to mono samples.

// One channel of up to 16 bits.
struct ShortSink {
  short* out;
  int shift;

  __device__ __forceinline__ void put(int i, int sample) { out[i] = (unsigned)sample << shift; }
};

// Any channels. They are mixed where they lie in the output, so a frame needs no other memory.
struct FloatSink {
  float* out;
  Mixer mixer;
  int layout, depth;
  int channel = 0;
  unsigned long long excess = 0;

  __device__ __forceinline__ void put(int i, int sample) {
    const float unit = __uint_as_float((127 - (depth - 1)) << 23);  // 2^(1 - depth)
    if (layout < LEFT_SIDE) return mixer.take(out[i], channel, sample * unit);
    int& kept = reinterpret_cast<int*>(out)[i];
    if (channel == 0) return void(kept = sample);

    const long long first = kept, second = sample;
    const long long side = layout == SIDE_RIGHT ? first : second;
    const long long left = layout == LEFT_SIDE    ? first
                           : layout == SIDE_RIGHT ? second + side
                                                  : (2 * first + (side & 1) + side) >> 1;
    excess |= beyond(left, depth) | beyond(left - side, depth);
    float mono = 0;
    mixer.take(mono, 0, (int)left * unit);
    mixer.take(mono, 1, (int)(left - side) * unit);
    kept = __float_as_int(mono);
  }
};

__device__ __forceinline__ bool decode_channels(unsigned char* out, Bits& bits,
                                                const FrameHeader& header, const File& file) {
  const int depth = file.depth;
  if (file.encoding == INT16) {
    ShortSink sink{reinterpret_cast<short*>(out) + header.first_sample, 16 - depth};
    return decode_subframe(sink, bits, depth, header.samples);
  }
  FloatSink sink{reinterpret_cast<float*>(out) + header.first_sample, Mixer(file), header.layout, depth};
  const int side = header.layout < LEFT_SIDE ? -1 : header.layout != SIDE_RIGHT;
  for (; sink.channel < sink.mixer.channels; ++sink.channel) {
    if (!decode_subframe(sink, bits, depth + (sink.channel == side), header.samples)) return false;
  }
  return !sink.excess;
}

// One thread per frame: each Rice code starts where the last one ends, so a frame is serial work.
//
//   out       [bytes of mono samples]  a frame writes only its own, which `find_frames` has placed
//   outcomes  [files]                  set to DECLINED if any of a file's frames is not sound
//   batch     [bytes of files]         no byte outside a file's own slot is read
//   files     [files]                  of at most 24 bits
//   frames    [gridDim.x * blockDim.x]
//
// A frame is sound if its CRC-16 holds, every field is valid, every sample fits its depth, and its
// last subframe ends just before the CRC. The work is bounded by its bytes and its block size.
extern "C" __global__ void __launch_bounds__(DECODE_THREADS)
decode_frames(unsigned char* __restrict__ out, long long* outcomes,
              const unsigned char* __restrict__ batch, const File* __restrict__ files,
              const Frame* __restrict__ frames) {
  const Frame frame = frames[(long long)blockIdx.x * blockDim.x + threadIdx.x];
  if (frame.size == 0) return;
  const File& file = files[frame.owner];
  const FrameHeader header = frame_header(batch, frame.start, file);

  constexpr int CRC_BITS = 16;
  bool is_sound = frame.size > header.size &&
                  (!CHECK_CRC || crc16_holds(batch, frame.start, frame.start + frame.size));
  if (is_sound) {
    Bits bits(batch, frame.start + header.size, frame.size - header.size);
    is_sound = decode_channels(out + file.target, bits, header, file);
    const long long padding = bits.bits_left() - CRC_BITS;
    is_sound = is_sound && padding >= 0 && padding < 8 && bits.take(padding) == 0;
  }
  if (!is_sound) outcomes[frame.owner] = DECLINED;
}

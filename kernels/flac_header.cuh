// The header of a FLAC frame (RFC 9639, section 9.1).

enum Layout { LEFT_SIDE = 8, SIDE_RIGHT = 9, MID_SIDE = 10 };  // below: that many channels, less one

struct FrameHeader {
  long long first_sample;  // counted from the first of its section
  int samples;  // 0 unless this is a sound header that fits the file's STREAMINFO
  int layout;
  int size;
};

// What the codes in a header mean. 0 stands for the stream's own.
__device__ const int FRAME_RATES[] = {0,     88200, 176400, 192000, 8000,  16000,
                                      22050, 24000, 32000,  44100,  48000, 96000};
__device__ const int FRAME_DEPTHS[] = {0, 8, 12, -1, 16, 20, 24, 32};

// Reads no byte outside [at, file.end). Must match distmfcc.audio.flac_frames.
__device__ FrameHeader frame_header(const unsigned char* batch, long long at, const File& file) {
  int size = 0;
  unsigned crc = 0;
  const auto take = [&](int bytes) {
    unsigned value = 0;
    for (; bytes > 0; --bytes, ++size) {
      const unsigned byte = at + size < file.end ? batch[at + size] : 0;
      value = value << 8 | byte;
      // Modulo x^8 + x^2 + x + 1, multiplying by x^8 is multiplying by x^2 + x + 1.
      crc ^= byte, crc ^= crc << 1 ^ crc << 2;
      const unsigned carry = crc >> 8;
      crc = (crc ^ carry ^ carry << 1 ^ carry << 2) & 0xFF;
    }
    return value;
  };

  const unsigned fields = take(4);
  const int size_code = fields >> 12 & 15, rate_code = fields >> 8 & 15, layout = fields >> 4 & 15;
  const int depth = FRAME_DEPTHS[fields >> 1 & 7];
  if (fields >> 17 != 0x7FFC || fields & 1 || size_code == 0 || rate_code == 15) return {};
  if (layout > MID_SIDE || (layout < LEFT_SIDE ? layout + 1 : 2) != file.channels) return {};
  if (depth && depth != file.depth) return {};

  // The number is coded like UTF-8.
  const unsigned lead = take(1);
  const int ones = __clz(~(lead << 24));
  const bool is_variable = fields >> 16 & 1;
  if (ones == 1 || ones > 6 + is_variable) return {};
  long long number = lead & 0x7F >> ones;
  for (int i = 1; i < ones; ++i) {
    const unsigned byte = take(1);
    if (byte >> 6 != 2) return {};
    number = number << 6 | (byte & 0x3F);
  }

  const int samples = size_code == 1  ? 192
                      : size_code < 6 ? 144 << size_code
                      : size_code < 8 ? take(size_code - 5) + 1
                                      : 1 << size_code;
  const int rate = rate_code < 12    ? FRAME_RATES[rate_code]
                   : rate_code == 12 ? take(1) * 1000
                                     : take(2) * (rate_code == 13 ? 1 : 10);
  take(1);
  if (at + size > file.end || (CHECK_CRC && crc)) return {};
  if ((rate_code && rate != file.sample_rate) || samples > file.largest_block) return {};

  // Encoders from before the flag existed show variable blocks only in STREAMINFO.
  const bool counts_samples = is_variable || file.smallest_block != file.largest_block;
  const long long first_sample = counts_samples ? number : number * file.largest_block;
  return {first_sample - file.first_sample, samples, layout, size};
}

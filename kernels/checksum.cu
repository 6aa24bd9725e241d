// The CRC-32C of each chunk of rows, which the host would otherwise have to read once more.
//
// The host puts THREADS in front of this file.
// A word is a polynomial over GF(2) with x^0 in its top bit, and all products are modulo CRC-32C's.

constexpr unsigned POLYNOMIAL = 0x82F63B78;

struct Shared {
  unsigned table[4 * 256];
  unsigned parts[THREADS];
};
__shared__ Shared shared;

__device__ __forceinline__ unsigned product(unsigned a, unsigned b) {
  unsigned sum = 0;
  for (int bit = 31; bit >= 0; --bit, b = b >> 1 ^ (b & 1 ? POLYNOMIAL : 0)) {
    if (a >> bit & 1) sum ^= b;
  }
  return sum;
}

// One block per chunk. Thread t takes every THREADS-th word, the last of them t from the end, so
// reads are coalesced. A CRC is linear, so the threads' shares add up.
//
//   out     [gridDim.x]         without the initial value and the final inversion
//   data    [gridDim.x][words]
//   table   [4][256]            each byte of a word, times x^(32 THREADS)
//   powers  [THREADS]           x^(32 (t + 1))
extern "C" __global__ void __launch_bounds__(THREADS)
checksums(unsigned* __restrict__ out, const unsigned* __restrict__ data, long long words,
          const unsigned* __restrict__ table, const unsigned* __restrict__ powers) {
  for (int i = threadIdx.x; i < 4 * 256; i += THREADS) shared.table[i] = table[i];
  __syncthreads();

  const unsigned* last = data + (blockIdx.x + 1) * words - 1;
  unsigned sum = 0;
#pragma unroll 4
  for (int back = (words - 1) / THREADS * THREADS + threadIdx.x; back >= 0; back -= THREADS) {
    unsigned next = back < words ? last[-back] : 0;
#pragma unroll
    for (int byte = 0; byte < 4; ++byte) next ^= shared.table[256 * byte + (sum >> 8 * byte & 0xFF)];
    sum = next;
  }
  shared.parts[threadIdx.x] = product(sum, powers[threadIdx.x]);
  __syncthreads();

  if (threadIdx.x == 0) {
    unsigned total = 0;
    for (const unsigned part : shared.parts) total ^= part;
    out[blockIdx.x] = total;
  }
}

// From FLAC and WAV files, as they lay on disk, to mono samples.
//
// The host puts CHECK_CRC, FIND_THREADS and the other constants of distmfcc.engines.gpu.decoding
// in front of this file.

#include "batch.cuh"
#include "files.cuh"
#include "pcm.cuh"
#include "flac_bits.cuh"
#include "flac_header.cuh"
#include "flac_find.cuh"
#include "flac_subframe.cuh"
#include "flac_frame.cuh"

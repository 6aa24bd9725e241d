# All 960 hours of LibriSpeech's training sets, with the features that icefall's recipes use.
# Unpack the archives in data/, or give the folders with --input.
input: ../data/LibriSpeech/train-*
output: ../out/librispeech.zarr
features: lhotse-fbank
ids: stem # 103-1240-0000, as in the transcripts
speaker_pattern: '^\d+'
audio: {speeds: [0.9, 1.0, 1.1]}
